"""Files on this machine: digests, streams, whole-or-nothing writes, locks and the cache folder."""

import errno
import fcntl
import hashlib
import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from manyforge.errors import UnfitEnvironment

PARTIAL_SUFFIX = ".manyforge-partial"


class ChunkReader(io.RawIOBase):
    """Chunks of bytes, as a file to read."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def cache_folder() -> Path:
    if chosen := os.environ.get("MANYFORGE_CACHE_DIR"):
        return Path(chosen).absolute()
    usual = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual) / "manyforge"


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full(place: Path | str) -> UnfitEnvironment:
    return UnfitEnvironment(
        f"no space left for {place}",
        next_step="free some space there; `manyforge cache prune` and `manyforge image prune` help",
    )


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `target` on success and is removed otherwise."""
    partial = target.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(target)
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(target) from error
        raise
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def write_whole(target: Path, data: bytes) -> None:
    with replacing(target) as partial:
        partial.write_bytes(data)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Exclude other threads and processes. The kernel lets go when the holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield


class OwnFolder:
    """A folder that lasts as long as its process. Make it under a lock that its siblings share."""

    def __init__(self, path: Path, marker: str) -> None:
        self.path = path
        path.mkdir(parents=True)
        self._held = (path / marker).open("a")
        fcntl.flock(self._held, fcntl.LOCK_EX)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._held.close()

    @staticmethod
    def remove_abandoned(folders: Iterable[Path], marker: str) -> None:
        for folder in folders:
            with suppress(OSError), (folder / marker).open("a") as handle:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder, ignore_errors=True)
