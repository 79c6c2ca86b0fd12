"""Whether anything that a compile depends on changed while it ran.

A compile's inputs are known, and so recorded, only after it. They describe the object only if each
path still leads to what the compiler found there.
"""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache

from manyforge.compilers.config import PACKAGE_FILE_TIME

# Linux stamps files with this clock, which lags the precise one by up to a tick.
_CLOCK_REALTIME_COARSE = 5
_MOST_LINKS = 40


def _file_clock() -> int:
    """A time after that of every change so far, and not after that of any later one."""
    now = time.time_ns()
    while (coarse := time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)) <= now:
        time.sleep(0.001)
    return coarse


def is_linked_from_cache(status: os.stat_result) -> bool:
    """Such a file cannot be written to, but its change time moves when another job links it."""
    return status.st_nlink > 1 and status.st_mtime == PACKAGE_FILE_TIME


def _inodes(folder: str) -> dict[str, int]:
    with suppress(OSError), os.scandir(folder) as listing:
        return {entry.name: entry.inode() for entry in listing}
    return {}


def _upwards(folder: str) -> Iterator[str]:
    yield folder
    while folder != (parent := os.path.dirname(folder)):
        yield (folder := parent)


class Changes:
    """Make it before the compile, and ask it afterwards.

    A change time shows every new, replaced or renamed file and link. A folder's also moves when
    the build writes an object into it, so the folders that are known beforehand are listed.
    """

    def __init__(self, folders: Iterable[str]) -> None:
        self._began = _file_clock()
        forms = (form(path) for path in folders for form in (os.path.abspath, os.path.realpath))
        known = {above for folder in forms for above in _upwards(folder)}
        self._listings = {folder: _inodes(folder) for folder in known}
        self._links: set[str] = set()  # among the paths that were followed

    def affect(
        self, paths: Iterable[str], searched: Iterable[str] = (), names: Collection[str] = ()
    ) -> bool:
        """Whether `paths` have changed, or `names` may have left one of the `searched` folders."""
        follow = cache(self._follow)

        def resolve(path: str, links: int = 0) -> str | None:
            parent, slash, name = path.rpartition("/")
            if not path:
                return "/"
            folder = resolve_folder(parent, links) if slash else os.getcwd()
            found = folder and follow(folder, name)
            if found and found in self._links:
                target = os.path.join(folder or "", os.readlink(found))
                return resolve(target, links + 1) if links < _MOST_LINKS else None
            return found

        resolve_folder = cache(resolve)
        if any(resolve(path) is None for path in paths):
            return True
        parts = {part for name in names for part in name.split("/")}
        folders = (resolve_folder(folder, 0) for folder in searched)
        return any(folder is None or self._lost(folder, parts) for folder in folders)

    def _follow(self, folder: str, name: str) -> str | None:
        """The path of `name` in `folder`, or None if something else may have been there."""
        path = os.path.normpath(os.path.join(folder, name))
        if name in ("", ".", ".."):
            return path
        try:
            status = os.lstat(path)
        except OSError:
            return None if self._lost(folder, {name}) else path
        if stat.S_ISLNK(status.st_mode):
            self._links.add(path)
        if status.st_ctime_ns < self._began:
            return path
        if not stat.S_ISDIR(status.st_mode):
            return path if is_linked_from_cache(status) and not self._was_touched(folder) else None
        # To rename a folder changes its parent, and its own change time but not its modification.
        was_there = self._listings.get(folder, {}).get(name) == _inodes(folder).get(name)
        only_written_to = was_there and status.st_ctime_ns == status.st_mtime_ns
        return path if only_written_to or not self._was_touched(folder) else None

    def _was_touched(self, folder: str) -> bool:
        try:
            return os.stat(folder).st_ctime_ns >= self._began
        except OSError:
            return False  # its absence has been judged on the way to it

    def _lost(self, folder: str, names: Collection[str]) -> bool:
        if not self._was_touched(folder):
            return False
        if folder not in self._listings:
            return True
        return any(name in names for name in self._listings[folder].keys() - _inodes(folder).keys())
