"""One look at the file system, in which each file and folder is read once.

A hit asks about ten thousand paths, and an image's file system can be slow to answer.
"""

import os
from collections.abc import Iterable
from functools import cache

from manyforge.compilers.cache.digests import file_digest, stamp_of

Found = list[tuple[str, str]]  # each a name as it was asked for, and a path where it exists


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(folder) as listing:
            return {entry.name: entry for entry in listing}
    except OSError:
        return {}


def _is_file(entry: os.DirEntry[str] | None) -> bool:
    try:
        return entry is not None and entry.is_file()  # asks the disk only about links
    except OSError:
        return False


def _grouped(names: Iterable[str]) -> dict[str, dict[str, set[str]]]:
    """The last part of each name, by its first part and by all before the last."""
    groups: dict[str, dict[str, set[str]]] = {}
    for name in sorted(names):
        above, slash, base = name.rpartition("/")
        first = above.partition("/")[0] if slash else "."
        groups.setdefault(first, {}).setdefault(above + slash, set()).add(base)
    return groups


class Disk:
    def __init__(self, python_include: str) -> None:
        self._python = python_include + "/"
        self.digest = cache(file_digest)
        self._real_folder = cache(self._resolve)
        self._listing = cache(_entries)
        self._is_folder = cache(os.path.isdir)
        self._is_link = cache(os.path.islink)
        self._direct = cache(self._without_links)
        self._precompiled = cache(self._list_precompiled)
        self.searched: dict[str, dict[str, os.DirEntry[str]]] = {}  # the folders listed so far

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        if folder not in self.searched:
            self.searched[folder] = self._listing(self._direct(folder))
        return self.searched[folder]

    def _without_links(self, folder: str) -> str:
        """The folder by a quicker way, as each link costs a request. Empty if none is there."""
        parent, _, name = folder.rpartition("/")
        if not parent:
            exists = self._is_folder(folder)
        elif above := self._direct(parent):
            exists = self._is_folder(f"{above}/{name}")
        else:
            exists = False  # also for `missing/..`, which `realpath` would resolve
        return self._real_folder(folder) if exists else ""

    def stamp(self, path: str) -> str | None:
        folder, slash, name = path.rpartition("/")
        direct = self._direct(folder or slash or ".")
        return stamp_of(f"{direct}/{name}") if direct else None

    def size(self, path: str) -> int | None:
        try:
            return os.stat(self.real(path)).st_size
        except OSError:
            return None

    def _resolve(self, folder: str) -> str:
        """As `os.path.realpath`, which would ask about every parent again."""
        parent, _, name = folder.rpartition("/")
        if not parent:
            return os.path.realpath(folder)
        path = os.path.normpath(os.path.join(self._real_folder(parent), name))
        return os.path.realpath(path) if self._is_link(path) else path

    def real(self, path: str) -> str:
        """With the links among its folders resolved."""
        folder, slash, name = path.rpartition("/")
        return f"{self._real_folder(folder or slash)}/{name}"

    def is_pythons(self, path: str) -> bool:
        return self.real(path).startswith(self._python)

    def _existing(self, folder: str, bases: set[str]) -> list[str]:
        """Which of `bases`, or of their precompiled forms, the folder has."""
        entries = self._entries(folder)
        files = [base for base in bases & entries.keys() if _is_file(entries[base])]
        return sorted(files + [base + ".gch" for base in bases & self._precompiled(folder)])

    def _list_precompiled(self, folder: str) -> set[str]:
        return {name[:-4] for name in self._entries(folder) if name.endswith(".gch")}

    def look_up(self, names: Iterable[str], folders: Iterable[str]) -> tuple[Found, list[str]]:
        """What is found outside the interpreter's folder, and the names found inside it."""
        grouped = _grouped(names)
        outside, inside = [], set()
        for folder in folders:
            # Absolute names, whose first part is empty, need looking up only once.
            top = {*self._entries(folder), ".", "..", *[""] * (folder == ".")}
            for first in sorted(top.intersection(grouped)):
                for above, bases in grouped[first].items():
                    place = f"{folder}/{above}" if first else above
                    found = self._existing(place[:-1] or "/", bases)
                    is_pythons = found and self.is_pythons(place)
                    for file in found:
                        name = above + file.removesuffix(".gch")
                        if is_pythons and not file.endswith(".gch"):
                            inside.add(name)
                        else:
                            outside.append((name, place + file))
        return outside, sorted(inside)
