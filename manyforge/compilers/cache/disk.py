"""One look at the file system, in which each file and folder is read once.

A hit asks about ten thousand paths, and an image's file system can be slow to answer.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from manyforge.compilers.cache.digests import file_digest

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


def _by_first_part(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(name.partition("/")[0], []).append(name)
    return groups


class Disk:
    def __init__(self, python_include: str) -> None:
        self._python = python_include + "/"
        self.digest = cache(file_digest)
        self._real_folder = cache(self._resolve)
        self.searched: dict[str, dict[str, os.DirEntry[str]]] = {}  # the folders listed so far

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        if folder not in self.searched:
            self.searched[folder] = _entries(folder)
        return self.searched[folder]

    def _resolve(self, folder: str) -> str:
        """As `os.path.realpath`, which would ask about every parent again."""
        parent, _, name = folder.rpartition("/")
        if not parent:
            return os.path.realpath(folder)
        path = os.path.normpath(os.path.join(self._real_folder(parent), name))
        return os.path.realpath(path) if os.path.islink(path) else path

    def real(self, path: str) -> str:
        """With the links among its folders resolved."""
        folder, slash, name = path.rpartition("/")
        return f"{self._real_folder(folder or slash)}/{name}"

    def is_pythons(self, path: str) -> bool:
        return self.real(path).startswith(self._python)

    def _existing(self, folder: str, names: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
        """Which of the grouped `names`, or their precompiled forms, exist."""
        top = {entry.removesuffix(".gch") for entry in self._entries(folder)} | {".", ".."}
        if folder == ".":
            top.add("")  # absolute names need looking up only once
        for first in sorted(top.intersection(names)):
            for name in names[first]:
                path = f"{folder}/{name}" if first else name
                parent, _, base = path.rpartition("/")
                entries = self._entries(parent or "/")
                if _is_file(entries.get(base)):
                    yield name, path
                if base + ".gch" in entries:
                    yield name, path + ".gch"

    def look_up(self, names: Iterable[str], folders: Iterable[str]) -> tuple[Found, list[str]]:
        """What is found outside the interpreter's folder, and the names found inside it."""
        grouped = _by_first_part(names)
        outside, inside = [], set()
        for folder in folders:
            for name, path in self._existing(folder, grouped):
                if self.is_pythons(path) and not path.endswith(".gch"):
                    inside.add(name)
                else:
                    outside.append((name, path))
        return outside, sorted(inside)
