"""Measure and prune the object cache.

As a program: `upkeep CACHE [--older-than SECONDS] [--max-size BYTES] [--all]`, which prints
JSON with `removed`, and with the `entries` and `bytes` that are left.
"""

import argparse
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from manyforge.guest.shim.locks import try_lock
from manyforge.guest.shim.store import ENTRIES_FOLDER, ENTRY_NAME

_DAY = 24 * 60 * 60


def _entries(cache: Path) -> list[tuple[float, int, Path]]:
    """Time of last use, size and path; the last used first."""
    found = []
    for path in (cache / ENTRIES_FOLDER).glob("*/*"):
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
    """Remove notes, idle locks, the remains of killed writers, and empty folders."""
    for pattern in ("programs/*", "sources/*", f"{ENTRIES_FOLDER}/*/*.*"):
        for path in cache.glob(pattern):
            with suppress(FileNotFoundError):
                if path.lstat().st_mtime < before:
                    path.unlink()
    for path in cache.glob("making/*"):
        if (lock := try_lock(str(path))) is not None:
            path.unlink(missing_ok=True)
            os.close(lock)
    for folder in (cache / ENTRIES_FOLDER).glob("*"):
        with suppress(OSError):
            folder.rmdir()


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure and prune the object cache.")
    parser.add_argument("cache", type=Path)
    parser.add_argument("--older-than", type=float, metavar="SECONDS")
    parser.add_argument("--max-size", type=int, metavar="BYTES")
    parser.add_argument("--all", action="store_true")
    asked = parser.parse_args()
    removed = 0
    if asked.all or asked.older_than is not None or asked.max_size is not None:
        removed = prune(
            asked.cache, older_than=asked.older_than, max_size=asked.max_size, everything=asked.all
        )
    entries, size = usage(asked.cache)
    print(json.dumps({"removed": removed, "entries": entries, "bytes": size}))


if __name__ == "__main__":
    main()
