"""Measure and prune the object cache."""

import os
import time
from contextlib import suppress
from pathlib import Path

from manyforge.compilers.cache.memos import MEMOS_FOLDER
from manyforge.compilers.cache.store import ENTRIES_FOLDER, ENTRY_NAME, TEXTS_FOLDER
from manyforge.compilers.locks import try_lock

_DAY = 24 * 60 * 60
# Also the folders of other releases, whose entries this one never uses.
_ANY_ENTRIES = ENTRIES_FOLDER.partition("-")[0] + "*"


def _entries(cache: Path) -> list[tuple[float, int, Path]]:
    """List each entry's time of last use, size and path, the most recently used first."""
    found = []
    for path in cache.glob(f"{_ANY_ENTRIES}/*/*"):
        if ENTRY_NAME.fullmatch(f"{path.parent.name}/{path.name}"):
            with suppress(FileNotFoundError):
                status = path.stat()
                found.append((status.st_mtime, status.st_size, path))
    return sorted(found, reverse=True)


def usage(cache: Path) -> tuple[int, int]:
    """How many entries there are, and their size in bytes."""
    entries = _entries(cache)
    return len(entries), sum(size for _, size, _ in entries)


def prune(cache: Path, *, older_than: float | None, max_size: int | None, everything: bool) -> int:
    """Remove entries, those unused for longest first, and return how many. Builds may go on."""
    removed = total = 0
    now = time.time()
    for used, size, path in _entries(cache):
        total += size
        too_old = older_than is not None and now - used > older_than
        if everything or too_old or (max_size is not None and total > max_size):
            path.unlink(missing_ok=True)
            removed += 1
    _sweep(cache, before=now if everything else now - _DAY)
    return removed


def _sweep(cache: Path, *, before: float) -> None:
    """Remove notes, idle locks, the remains of killed writers, dead links and empty folders."""
    for pattern in ("programs/*", "sources/*", f"{MEMOS_FOLDER}/*", f"{_ANY_ENTRIES}/*/*.*"):
        for path in cache.glob(pattern):
            with suppress(FileNotFoundError):
                if path.lstat().st_mtime < before:
                    path.unlink()
    for path in cache.glob("making/*"):
        if (lock := try_lock(str(path))) is not None:
            path.unlink(missing_ok=True)
            os.close(lock)
    for link in cache.glob(f"{TEXTS_FOLDER}/*/*"):
        if not link.exists():
            link.unlink(missing_ok=True)
    for folder in (*cache.glob(f"{_ANY_ENTRIES}/*"), *cache.glob(f"{TEXTS_FOLDER}/*")):
        with suppress(OSError):
            folder.rmdir()
