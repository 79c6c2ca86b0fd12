"""A job's record of its compiler calls, one JSON object a line."""

import json
import os
import threading
from typing import Any

from manyforge.compiler_cache.config import CALL_LOG_FILE

COMPILING = "compiling"
WAITING_FOR_SLOT = "waiting for a compiler slot"


def note(work: str, **facts: object) -> None:
    # One appending write, so that the lines of parallel shims do not mix.
    handle = os.open(f"{work}/{CALL_LOG_FILE}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(handle, json.dumps(facts).encode() + b"\n")
    finally:
        os.close(handle)


def note_intervention(work: str, name: str, source: str) -> None:
    note(work, intervention=name, on=source)


def note_doing(work: str, what: str) -> None:
    """`COMPILING`, or what this thread waits for. It holds until its next note or its end."""
    note(work, doing=what, pid=threading.get_native_id())


def read_call_log(work: str) -> list[dict[str, Any]]:
    try:
        with open(f"{work}/{CALL_LOG_FILE}", "rb") as stream:
            return [json.loads(line) for line in stream if line.endswith(b"}\n")]
    except FileNotFoundError:
        return []
