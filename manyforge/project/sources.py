"""What a project's C, C++, CUDA and CMake files use of CUDA."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

from manyforge.accelerators.cuda.libraries import RUNTIME, library_of_header, library_of_target
from manyforge.project.layout import SIDE_FOLDERS, VENDOR_FOLDERS
from manyforge.source.git import GitError, checkout_around
from manyforge.source.leftovers import is_leftover_folder
from manyforge.source.members import parents_of

MOST_BYTES_READ = 1 << 20

_CUDA = (".cu", ".cuh")
_CYTHON = (".pyx", ".pxd", ".pxi")
_CMAKE = ("CMakeLists.txt", ".cmake")
_C = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tpp")
_READ = _CUDA + _CYTHON + _CMAKE + _C + (".h.in", ".hpp.in", ".cu.in", ".cpp.in")

_INCLUDE = re.compile(rb'\n[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]{1,300})')
_EXTERN = re.compile(rb"""cdef extern from ["']<?([^>"'\n]{1,300})""")
_TARGET = re.compile(rb"CUDA::(\w+)")
_CMAKE_CUDA = re.compile(
    rb"(?i:project|enable_language|find_package)\s{0,9}\([^()]{0,300}\bCUDA(Toolkit)?\b"
)


@dataclass(frozen=True)
class Uses:
    libraries: frozenset[str]
    includes: tuple[str, ...] = ()  # those that are not CUDA's


class Sources:
    """The files that compilers and CMake read."""

    def __init__(self, tree: Path, folders: Collection[str], include: Collection[str]) -> None:
        self._tree = tree.resolve()
        self._real = {folder: self._real_folder(folder) for folder in folders}
        self._include = include
        self._uses: dict[str, Uses] = {}
        self._libraries: dict[str, tuple[str, ...]] = {}

    @cached_property
    def use_cuda(self) -> bool:
        files = self._files
        return any(name.endswith(_CUDA) for name in files) or any(
            self._uses_of(name).libraries for name in files
        )

    def have_kernels(self, folder: str) -> bool:
        """Whether the stage has `.cu` files. Those of tests and vendored code may not ship."""
        return self._real[folder] in self._folders_with_kernels

    def libraries(self, folder: str) -> tuple[str, ...]:
        """The `cuda-libs` of a stage's files, and of the project's headers that those include."""
        if folder not in self._libraries:
            waiting = list(self._by_stage[self._real[folder]])
            seen, searched = set(waiting), set[str]()
            found: set[str] = set()
            while waiting:
                name = waiting.pop()
                found |= self._uses_of(name).libraries
                reached = set(self._included_by(name, searched)) - seen
                seen |= reached
                waiting += reached
            self._libraries[folder] = tuple(sorted(found - {RUNTIME}))
        return self._libraries[folder]

    def _real_folder(self, folder: str) -> str:
        return os.path.relpath(os.path.realpath(self._tree / folder), self._tree)

    def _included_by(self, name: str, searched: set[str]) -> Iterator[str]:
        for header in self._uses_of(name).includes:
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(name), header))
            if beside in self._files:
                yield beside
            elif header not in searched:
                # The build's include path is unknown, so any file with that ending may be meant.
                searched.add(header)
                ending = "/" + re.sub(r"^(\.\.?/)+", "", header)
                namesakes = self._by_name.get(posixpath.basename(header), ())
                yield from (other for other in namesakes if f"/{other}".endswith(ending))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for name in self._files:
            files[name.rpartition("/")[2]].append(name)
        return files

    @cached_property
    def _by_stage(self) -> dict[str, list[str]]:
        """Each file belongs to the innermost stage folder around it."""
        files: dict[str, list[str]] = {folder: [] for folder in (".", *self._real.values())}
        for name in self._files:
            folder = name
            while folder not in files:
                folder = folder.rpartition("/")[0] or "."
            files[folder].append(name)
        return files

    @cached_property
    def _folders_with_kernels(self) -> set[str]:
        others = SIDE_FOLDERS | VENDOR_FOLDERS
        return {
            folder
            for folder, names in self._by_stage.items()
            if any(
                others.isdisjoint(name.removeprefix(f"{folder}/").lower().split("/"))
                for name in names
                if name.endswith(".cu")
            )
        }

    def _uses_of(self, name: str) -> Uses:
        if name not in self._uses:
            self._uses[name] = _read_uses(f"{self._tree}/{name}")
        return self._uses[name]

    @cached_property
    def _files(self) -> frozenset[str]:
        """Much as a job's copy will have them, but without fetching submodules."""
        ignored, with_tracked = _ask_git(self._tree)

        def counts(path: str, *, is_folder: bool) -> bool:
            unwanted = path in ignored or (
                is_folder
                and path not in with_tracked
                and is_leftover_folder(self._tree / path, self._tree)
            )
            return not unwanted or self._is_included(path)

        found = []
        for parent, folders, names in os.walk(self._tree):
            prefix = f"{parent}/".removeprefix(f"{self._tree}/")
            shown = (name for name in folders if not name.startswith("."))
            folders[:] = [name for name in shown if counts(prefix + name, is_folder=True)]
            paths = (prefix + name for name in names if name.endswith(_READ))
            found += [path for path in paths if counts(path, is_folder=False)]
        return frozenset(found)

    def _is_included(self, path: str) -> bool:
        return any(
            fnmatch(path, wanted) or wanted.startswith(f"{path}/") or path.startswith(f"{wanted}/")
            for wanted in self._include
        )


def _ask_git(tree: Path) -> tuple[set[str], set[str]]:
    """What git ignores, and the folders in which it tracks something."""
    git = checkout_around(tree)
    if git is None:
        return set(), set()
    only_ignored = ("--others", "--ignored", "--exclude-standard", "--directory")
    try:
        ignored = git.records("ls-files", "-z", *only_ignored, cwd=tree)
        tracked = git.records("ls-files", "-z", cwd=tree)
    except GitError:
        return set(), set()  # as in a folder that the repository around it ignores
    folders = {path[: path.rfind("/") + 1] for path in tracked}
    return {path.rstrip("/") for path in ignored}, {up for one in folders for up in parents_of(one)}


def _read_uses(path: str) -> Uses:
    try:
        # Without blocking, in case it is a pipe.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            data = os.read(descriptor, min(os.fstat(descriptor).st_size, MOST_BYTES_READ))
        finally:
            os.close(descriptor)
    except OSError:
        return Uses(frozenset())
    if path.endswith(_CMAKE):
        data = re.sub(rb"#.*", b"", data)
        targets = {library_of_target(name.decode()) for name in _TARGET.findall(data)}
        return Uses(frozenset(targets | ({RUNTIME} if _CMAKE_CUDA.search(data) else set())))
    pattern = _EXTERN if path.endswith(_CYTHON) else _INCLUDE
    headers = map(os.fsdecode, pattern.findall(b"\n" + data.removeprefix(b"\xef\xbb\xbf")))
    owners = {header: library_of_header(header) for header in headers}
    return Uses(
        frozenset(filter(None, owners.values())),
        tuple(header for header, library in owners.items() if library in (None, RUNTIME)),
    )
