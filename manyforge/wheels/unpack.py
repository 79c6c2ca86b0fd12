"""Unpacking an archive that is not trusted."""

import os
import posixpath
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path, PurePath

from manyforge.files import disk_full, is_disk_full
from manyforge.wheels.archive import (
    BadArchive,
    Entry,
    is_unsafe,
    members_of,
    require_limits,
    require_whole,
)

_APPLE_DOUBLE = b"\0\5\x16\7"  # how macOS keeps a file's attributes, in `._name` beside it


def unpack(archive: Path, folder: Path) -> None:
    """Unpack into an empty folder. A damaged or oversized archive writes nothing."""
    entries = require_whole(archive)
    for entry in entries:
        _require_safe(archive, entry)
    folder.mkdir(parents=True, exist_ok=True)
    _require_room(archive, entries, folder)
    for entry, chunks in members_of(archive):
        if "__MACOSX" not in entry.name.split("/"):
            with _writing(archive, entry, folder):
                _write(entry, chunks, folder)
    # Symbolic links come last, so that nothing is written through one.
    links = {folder / entry.name: entry for entry in entries if entry.kind == "symbolic link"}
    for path, entry in links.items():
        _require_inside(archive, entry, path.parent, folder)
        with _writing(archive, entry, folder):
            path.parent.mkdir(parents=True, exist_ok=True)
            _link(path, entry.target, folder)
    for path, entry in links.items():
        _require_inside(archive, entry, path, folder)


def _refusal(archive: Path, entry: Entry, problem: str) -> BadArchive:
    return BadArchive(
        f"{entry.name!r} in {archive.name} {problem}", next_step="pack it again without that member"
    )


def _require_safe(archive: Path, entry: Entry) -> None:
    if entry.kind == "special file":
        raise _refusal(archive, entry, "is a device or a pipe")
    names = (entry.name, entry.target) if entry.kind == "hard link" else (entry.name,)
    is_absolute = entry.kind == "symbolic link" and PurePath(entry.target).anchor
    if is_absolute or any(is_unsafe(name) or PurePath(name).anchor for name in names):
        raise _refusal(archive, entry, "leads outside the target folder")


def _require_inside(archive: Path, entry: Entry, path: Path, folder: Path) -> None:
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
        raise _refusal(archive, entry, "leads outside the target folder")


def _require_room(archive: Path, entries: Sequence[Entry], folder: Path) -> None:
    sizes: dict[str, int] = {}
    total = 0
    for entry in entries:  # a hard link becomes a copy
        is_copy = entry.kind == "hard link"
        size = sizes.get(posixpath.normpath(entry.target), 0) if is_copy else entry.size
        sizes[posixpath.normpath(entry.name)], total = size, total + size
    require_limits(archive.name, len(entries), total)
    if total > shutil.disk_usage(folder).free:
        raise disk_full(folder)


@contextmanager
def _writing(archive: Path, entry: Entry, folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and is_disk_full(error):
            raise disk_full(folder) from error
        why = getattr(error, "strerror", None) or error
        raise _refusal(archive, entry, f"cannot be unpacked: {why}") from error


def _write(entry: Entry, chunks: Iterator[bytes], folder: Path) -> None:
    path = folder / entry.name
    if entry.kind == "folder":
        path.mkdir(parents=True, exist_ok=True)
    elif entry.kind == "hard link" and path != folder / entry.target:
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(folder / entry.target, path)
    elif entry.kind == "file":
        head = next(chunks, b"")
        if not (path.name.startswith("._") and head.startswith(_APPLE_DOUBLE)):
            _write_file(entry, chain([head], chunks), path)


def _write_file(entry: Entry, chunks: Iterable[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        stream.writelines(chunks)
    path.chmod(0o755 if entry.is_executable else 0o644)
    # make goes by the order of times, and ninja refuses files from the future.
    stamp = min(max(0, entry.time), time.time())
    os.utime(path, (stamp, stamp))


def _link(path: Path, target: str, folder: Path) -> None:
    try:
        path.symlink_to(target)
    except OSError:
        # Windows lets few users make links.
        original = (path.parent / target).resolve()
        if sys.platform != "win32" or not original.is_relative_to(folder.resolve()):
            raise
        shutil.copy2(original, path)
