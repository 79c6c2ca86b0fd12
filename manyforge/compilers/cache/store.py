"""Entries on disk. Each is one file: a digest, a line of JSON that it covers, and the object."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from manyforge.compilers.cache.digests import digest_bytes, digest_of
from manyforge.compilers.cache.inputs import Inputs
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing.independence import PythonIndependence

ENTRY_NAME = pattern(r"[0-9a-f]{64}/[0-9a-f]{32}")
ENTRIES_FOLDER = "entries"
TEXTS_FOLDER = "texts"  # links to the entries, under their `text_key`
_MOST_CANDIDATES = 64


class Damaged(Exception):
    pass


class ObjectEntry(NamedTuple):
    key: str
    namespace: str
    interpreter: str  # the one under which the object was compiled
    content_digest: str
    stdout: str
    stderr: str
    inputs: Inputs
    # Where Python's headers were read, one of these is set: what must stay equal, or why not.
    independence: PythonIndependence | None = None
    python_dependence: str = ""
    text_key: str = ""  # its second name: a digest of the steps, "/", and one of the text they read
    python_include: str = ""  # the interpreter's headers in that text
    passes: Sequence[str] = ()  # the entries that hold its device passes

    @property
    def name(self) -> str:
        inputs = self.inputs
        version = digest_of(inputs.files, inputs.times, inputs.found, inputs.found_in_python)
        return f"{self.key}/{version[:32]}"


def entry_path(cache: str, name: str) -> str:
    return f"{cache}/{ENTRIES_FOLDER}/{name}"


def candidates(cache: str, key: str) -> list[tuple[str, int]]:
    """The entries for `key`, last used first: name, and a number that changes if it is replaced."""
    found = []
    with suppress(FileNotFoundError), os.scandir(entry_path(cache, key)) as listing:
        for file in listing:
            if ENTRY_NAME.fullmatch(name := f"{key}/{file.name}"):
                with suppress(FileNotFoundError):
                    found.append((file.stat().st_mtime_ns, name, file.inode()))
    return [(name, inode) for _, name, inode in sorted(found, reverse=True)[:_MOST_CANDIDATES]]


def named_by_text(cache: str, text_key: str) -> str | None:
    with suppress(OSError):
        name = os.readlink(f"{cache}/{TEXTS_FOLDER}/{text_key}").split("/", 3)[-1]
        return name if ENTRY_NAME.fullmatch(name) else None
    return None


def texts_beside(cache: str, text_key: str) -> list[str]:
    """The keys of all the texts that the same steps have read, the newest first."""
    steps, found = os.path.dirname(text_key), []
    with suppress(FileNotFoundError), os.scandir(f"{cache}/{TEXTS_FOLDER}/{steps}") as listing:
        for link in listing:
            with suppress(FileNotFoundError):
                found.append((link.stat().st_mtime_ns, f"{steps}/{link.name}"))
    return [key for _, key in sorted(found, reverse=True)]


def parse_entry(seal: bytes, line: bytes, name: str) -> ObjectEntry:
    if seal.strip() != digest_bytes(line).encode():
        raise Damaged
    try:
        entry = ObjectEntry(*json.loads(line))
        independence = PythonIndependence(*entry.independence) if entry.independence else None
        entry = entry._replace(inputs=Inputs(*entry.inputs), independence=independence)
        are_names = all(map(ENTRY_NAME.fullmatch, [entry.text_key or name, *entry.passes]))
    except (TypeError, ValueError, RecursionError):
        raise Damaged from None
    if entry.name != name or not are_names:
        raise Damaged
    return entry


def read_entry(cache: str, name: str) -> ObjectEntry:
    with open(entry_path(cache, name), "rb") as stream:
        return parse_entry(stream.readline(), stream.readline(), name)


def read_content(cache: str, entry: ObjectEntry) -> bytes:
    path = entry_path(cache, entry.name)
    with open(path, "rb") as stream:
        content = stream.read().split(b"\n", 2)[-1]
    if digest_bytes(content) != entry.content_digest:
        raise Damaged
    with suppress(OSError):
        os.utime(path)  # pruning goes by the time of last use
    return content


def write_entry(cache: str, entry: ObjectEntry, content: bytes) -> None:
    path = entry_path(cache, entry.name)
    partial = f"{path}.{os.urandom(8).hex()}"
    line = json.dumps(entry).encode() + b"\n"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(partial, "wb") as stream:
            stream.writelines([digest_bytes(line).encode() + b"\n", line, content])
        os.replace(partial, path)
        if entry.text_key:
            link = f"{cache}/{TEXTS_FOLDER}/{entry.text_key}"
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(f"../../{ENTRIES_FOLDER}/{entry.name}", partial)
            os.replace(partial, link)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)
