"""The download cache: uv's own, with a seal for each unpacked wheel and a limit to its size.

A seal holds a digest of the names, sizes and times of a wheel's files. Its own time is that of the
wheel's last use.
"""

import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from manyforge.compilers.config import PACKAGE_FILE_TIME
from manyforge.files import digest_of, write_whole
from manyforge.in_container.scratch import SCRATCH_FOLDER

# A change to what may be trusted in it takes a new folder.
UV_FOLDER = "uv-4"
_NOT_ENTRIES = (UV_FOLDER, "seals", "locks", SCRATCH_FOLDER)


@dataclass(frozen=True)
class Entry:
    used: float
    size: int
    path: Path


def files_below(folder: str) -> list[os.DirEntry[str]]:
    files, folders = [], [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as listing:
            for entry in listing:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    files.append(entry)
    return files


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    for entry in files_below(folder):
        with suppress(FileNotFoundError):
            yield entry.path, entry.stat(follow_symlinks=False)


def _size_of(path: Path) -> int:
    return sum(status.st_size for _, status in _files(str(path)))


def _seal_of(archive: Path) -> str:
    start = len(str(archive))
    files = sorted(
        (path[start:], status.st_size, status.st_mode, status.st_mtime_ns)
        for path, status in _files(str(archive))
    )
    return f"{sum(size for _, size, *_ in files)} {digest_of(files)}"


def _backdate(archive: Path) -> None:
    for file in files_below(str(archive)):
        os.utime(file, (PACKAGE_FILE_TIME, PACKAGE_FILE_TIME))


def lock(handle: int, *, shared: bool, wait: bool = True) -> bool:
    """Take the lock, and say whether it is held. Windows has none, but renames no folder in use."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(
            handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait)
        )
    except BlockingIOError:
        return False
    return True


class Downloads:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.uv_cache = self.folder / UV_FOLDER
        self._seals = self.folder / "seals"
        self._grown = self.folder / "locks/grown"

    def open_lock(self, name: str) -> int:
        (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        return os.open(self.folder / "locks" / name, os.O_RDWR | os.O_CREAT)

    @contextmanager
    def holding(self, name: str, *, shared: bool, wait: bool = True) -> Iterator[bool]:
        handle = self.open_lock(name)
        try:
            yield lock(handle, shared=shared, wait=wait)
        finally:
            os.close(handle)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep every process from pruning the cache while this block runs."""
        with self.holding("use", shared=True):
            yield

    @contextmanager
    def first_alone(self, group: str) -> Iterator[None]:
        """Of the installs that begin together, one runs its block before all the others do.

        If an index lets nothing be cached, each uv that has begun downloads a file for itself.
        """
        with self.holding(name := f"first-{group}", shared=False, wait=False) as is_first:
            if not is_first:
                with self.holding(name, shared=True):
                    pass
            yield

    def archives(self) -> list[Path]:
        return list(self.uv_cache.glob("archive-*/*"))

    def archives_with(self, name: str) -> list[Path]:
        return [archive for archive in self.archives() if (archive / name).exists()]

    def seal_new_archives(self) -> None:
        for archive in self.archives():
            if not (seal := self._seals / archive.name).exists():
                _backdate(archive)
                write_whole(seal, _seal_of(archive).encode())
                self._grown.touch()

    def is_intact(self, archive: Path) -> bool:
        with suppress(OSError):
            return (self._seals / archive.name).read_text() == _seal_of(archive)
        return False

    def note_use(self, archive: Path) -> None:
        with suppress(OSError):
            os.utime(self._seals / archive.name)

    def forget_index_pages(self) -> None:
        """Make uv ask each index again. `--refresh` would also download files without an ETag."""
        for pattern in ("simple-*", "flat-index-*"):
            for folder in self.uv_cache.glob(pattern):
                for file in files_below(str(folder)):
                    if not file.name.startswith("."):  # another uv is writing that
                        Path(file).unlink(missing_ok=True)

    def discard(self, path: Path) -> None:
        """Remove a folder atomically, or uv could install half a wheel. uv downloads it again."""
        with suppress(OSError):
            shutil.rmtree(path.rename(self.folder / f"gone-{secrets.token_hex(8)}"), True)
            (self._seals / path.name).unlink(missing_ok=True)

    def entries(self) -> list[Entry]:
        """List what can be pruned, the least recently used first."""
        others = [path for path in self.folder.glob("*") if path.name not in _NOT_ENTRIES]
        others += (path for path in self.uv_cache.glob("*") if not path.name.startswith("archive-"))
        found = []
        for path in (*self.archives(), *filter(Path.is_dir, others)):
            with suppress(FileNotFoundError):
                found.append(self._entry(path))
        return sorted(found, key=lambda entry: entry.used)

    def _entry(self, path: Path) -> Entry:
        with suppress(OSError, ValueError):
            seal = self._seals / path.name
            return Entry(seal.stat().st_mtime, int(seal.read_text().partition(" ")[0]), path)
        # Without that folder uv would find none of its archives.
        used = time.time() if path.name.startswith("wheels-") else path.stat().st_mtime
        return Entry(used, _size_of(path), path)

    def prune(self, *, older_than: float | None, max_size: int | None, wait: bool = True) -> None:
        if wait and not any(self._surplus(older_than, max_size)):
            return  # and wait for no install
        with self.holding("use", shared=False, wait=wait) as is_alone:
            if is_alone:
                self._grown.unlink(missing_ok=True)
                left_over = (*self.uv_cache.glob(".tmp*"), *self.folder.glob("gone-*"))
                for path in left_over:  # by killed jobs
                    self.discard(path)
                for path in self._surplus(older_than, max_size):
                    self.discard(path)

    def _surplus(self, older_than: float | None, max_size: int | None) -> Iterator[Path]:
        entries, now = self.entries(), time.time()
        size = sum(entry.size for entry in entries)
        for entry in entries:
            is_old = older_than is not None and now - entry.used > older_than
            if is_old or (max_size is not None and size > max_size):
                yield entry.path
                size -= entry.size

    def keep_within(self, max_size: int) -> None:
        """Prune if the cache has grown. Of several installs at once, the last to end does it."""
        if self._grown.exists():
            self.prune(older_than=None, max_size=max_size, wait=False)
