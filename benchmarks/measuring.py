"""Time a command."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Measure:
    seconds: float
    memory: int  # the most bytes that one of its processes held
    output: str  # standard output


def measure(
    command: Sequence[str | Path], *, folder: Path, env: Mapping[str, str] | None = None
) -> Measure:
    """Run `command`, and stop the benchmark with its messages if it fails."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **(env or {})}, stdout=output, stderr=messages
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        messages.seek(0)
        if process.returncode:
            tail = output.read()[-4000:] + messages.read()[-4000:]
            sys.exit(f"{tail}\n{Path(command[0]).name} failed with status {process.returncode}")
        unit = 1 if sys.platform == "darwin" else 1024
        return Measure(seconds, usage.ru_maxrss * unit, output.read())


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
