"""What a project's C, C++, CUDA and CMake files use of CUDA."""

import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache, cached_property
from pathlib import Path

from manyforge.accelerators.cuda.libraries import (
    RUNTIME,
    library_of_header,
    library_of_target,
    linked_libraries_in,
)
from manyforge.files import slashed
from manyforge.model.unsettled import VENDOR_FOLDERS
from manyforge.project.fact import MOST_BYTES_READ, Fact, Value, note_cut, read_text
from manyforge.project.layout import SIDE_FOLDERS, is_side
from manyforge.project.vendored import BuildText, vendored_folder
from manyforge.source.git import GitError, checkout_around
from manyforge.source.leftovers import is_leftover_folder
from manyforge.source.members import parents_of

_CUDA = (".cu", ".cuh")
_PACKAGING = ("pyproject.toml", "setup.py")
_CYTHON = (".pyx", ".pxd", ".pxi")
_CMAKE = ("CMakeLists.txt", ".cmake")
_C = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tpp")
LINKING = ("setup.py", "Makefile", "meson.build", "manyforge.toml")  # they only name libraries
_READ = _CUDA + _CYTHON + _CMAKE + LINKING + _C + (".h.in", ".hpp.in", ".cu.in", ".cpp.in")
_BUILDING = (*_CMAKE, *LINKING, *_PACKAGING, "setup.cfg", "Cargo.toml", "build.rs", ".sh", ".mk")
_LISTED = (*_READ, *_BUILDING, ".py")
# Without blocking, in case it is a pipe.
if sys.platform == "win32":
    _READING = os.O_RDONLY | os.O_BINARY
else:
    _READING = os.O_RDONLY | os.O_NONBLOCK

_INCLUDE = re.compile(rb'\n[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]{1,300})')
_EXTERN = re.compile(rb"""cdef extern from ["']<?([^>"'\n]{1,300})""")
_LIBRARY = re.compile(r"(.+?/([^/]+))/include/\2/")
_TARGET = re.compile(rb"CUDA::(\w+)")
_CMAKE_CUDA = re.compile(
    rb"(?i:project|enable_language|find_package)\s{0,9}\([^()]{0,300}\bCUDA(Toolkit)?\b"
)


@dataclass(frozen=True)
class Uses:
    libraries: Mapping[str, str]  # each with the header or target that shows it
    includes: tuple[str, ...] = ()  # those that are not of a CUDA library


class Sources:
    """The files that compilers and CMake read."""

    def __init__(
        self,
        tree: Path,
        folders: Collection[str],
        include: Collection[str],
        script_text: Callable[[str], str],
    ) -> None:
        """`script_text` gives the Python code that the build in a folder runs."""
        self._script_text = script_text
        self._tree = tree.resolve()
        self._real = {folder: self._real_folder(folder) for folder in folders}
        self._include = include
        self._uses: dict[str, Uses] = {}

    @cached_property
    def use_of_cuda(self) -> Fact[None] | None:
        return self.sign_of_cuda(self._counting) or self.sign_of_cuda(
            self._with_included(self._counting)
        )

    def sign_of_cuda(self, files: Collection[str]) -> Fact[None] | None:
        """Find the first use of CUDA in these files, and prefer the project's own code."""
        names = sorted(files, key=lambda name: (not self.is_own(name), name))
        if kernels := next((name for name in names if name.endswith(_CUDA)), None):
            return Fact(None, kernels)
        signs = ((name, sign) for name in names for sign in self._uses_of(name).libraries.values())
        return next((self.fact(None, name, sign) for name, sign in signs), None)

    def of_stage(self, folder: str, reached: Collection[str] = ()) -> list[str]:
        """The files in a stage's folder, and those in the other places that its build names."""
        places = tuple("" if path == "." else f"{path}/" for path in reached)
        around = [name for name in self._counting if f"{name}/".startswith(places)]
        others = tuple(
            f"{package}/" for package in self.package_folders if package not in (".", *reached)
        )
        outside = [name for name in around if not name.startswith(others) and not is_side(name)]
        return sorted({*self._by_stage[self._real[folder]], *outside})

    def is_own(self, name: str, folder: str = ".") -> bool:
        """Whether the file is neither a test nor vendored code, which may not ship."""
        inner = name.removeprefix(f"{folder}/")
        if not (SIDE_FOLDERS | VENDOR_FOLDERS).isdisjoint(inner.lower().split("/")):
            return False
        return not any(name.startswith(f"{path}/") for path in self.submodules - {folder})

    def modules(self, folder: str) -> list[str]:
        """The Python files that a package in this folder may ship."""
        inside = (name for name in self._listed if folder == "." or name.startswith(f"{folder}/"))
        return sorted(name for name in inside if name.endswith(".py") and self.is_own(name, folder))

    def libraries(self, names: Collection[str]) -> list[Fact[str]]:
        """The `cuda-libs` of these files, and of the project's headers that those include."""
        found: dict[str, Fact[str]] = {}
        for name in self._with_included(names):
            for library, sign in self._uses_of(name).libraries.items():
                if library not in found and library != RUNTIME:
                    found[library] = self.fact(library, name, sign)
        return [found[library] for library in sorted(found)]

    def _with_included(self, names: Collection[str]) -> list[str]:
        waiting, seen, searched = list(names), set(names), set[str]()
        for name in waiting:  # grows meanwhile
            reached = set(self._included_by(name, searched)) - seen
            seen |= reached
            waiting += sorted(reached)
        return waiting

    def including(self, pattern: re.Pattern[str], names: Collection[str]) -> dict[str, str]:
        """Map each of the files that includes such a header to that header."""
        headers = ((name, header) for name in names for header in self._uses_of(name).includes)
        return {name: header for name, header in headers if pattern.match(header)}

    def fact(self, value: Value, name: str, sign: str) -> Fact[Value]:
        file = read_text(self._tree, name)
        found = re.search(rf"""(?m)^(?!\s*(//|#\s)).*([<"'\s(:]|-l){re.escape(sign)}""", file.text)
        return file.fact_at(value, found.end() if found else 0)

    @cached_property
    def submodules(self) -> frozenset[str]:
        listed = read_text(self._tree, ".gitmodules").text
        return frozenset(re.findall(r"(?m)^\s*path\s*=\s*(\S+?)/?\s*$", listed))

    @cached_property
    def package_folders(self) -> list[str]:
        """The folders with a packaging file, except those of tests and vendored code."""
        files = (name for name in self._listed if posixpath.basename(name) in _PACKAGING)
        return sorted({posixpath.dirname(name) or "." for name in files if self.is_own(name)})

    @cached_property
    def _files(self) -> frozenset[str]:
        return frozenset(name for name in self._listed if name.endswith(_READ))

    @cached_property
    def _counting(self) -> list[str]:
        """The files, less the vendored ones that count only if they are included."""
        may_compile = cache(self._may_compile)
        return [
            name
            for name in self._files
            if not self._is_vendored_side(name)
            and may_compile(vendored_folder(name, self._libraries))
        ]

    @cached_property
    def _libraries(self) -> frozenset[str]:
        """The folders of other projects. An sdist lists no submodules, so their shape counts."""
        shaped = (_LIBRARY.match(name) for name in self._files if "/include/" in name)
        packages = {*self.package_folders} - {*self._real.values()}
        return self.submodules | packages | {found[1] for found in shaped if found}

    def _may_compile(self, folder: str | None) -> bool:
        if folder is None or any(
            f"{stage}/".startswith(f"{folder}/") for stage in self._real.values()
        ):
            return True
        return self._build_text.may_compile(folder)

    @cached_property
    def _build_text(self) -> BuildText:
        texts = (
            read_text(self._tree, name).text
            for name in sorted(self._listed)
            # `script_text` has the scripts that count, and not those of other packages.
            if name.endswith(_BUILDING)
            and not name.endswith("setup.py")
            and not vendored_folder(name, self._libraries)
        )
        return BuildText("\n".join([*texts, *map(self._script_text, self._real)]))

    def _is_vendored_side(self, name: str) -> bool:
        parts = name.split("/")
        for depth, part in enumerate(parts, 1):
            if part.lower() in VENDOR_FOLDERS or "/".join(parts[:depth]) in self.submodules:
                in_stage = any(
                    name.startswith(f"{folder}/") and folder.count("/") >= depth
                    for folder in self._real.values()
                )
                return not in_stage and is_side("/".join(parts[depth:]))
        return False

    def _real_folder(self, folder: str) -> str:
        return slashed(os.path.relpath(os.path.realpath(self._tree / folder), self._tree))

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
        for name in self._counting:
            folder = name
            while folder not in files:
                folder = folder.rpartition("/")[0] or "."
            files[folder].append(name)
        return files

    def _uses_of(self, name: str) -> Uses:
        if name not in self._uses:
            self._uses[name] = _read_uses(self._tree, name)
        return self._uses[name]

    @cached_property
    def _listed(self) -> frozenset[str]:
        """The files that a job's copy will have, except those of submodules not yet fetched."""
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
            prefix = f"{slashed(parent)}/".removeprefix(f"{self._tree.as_posix()}/")
            shown = (name for name in folders if not name.startswith("."))
            folders[:] = [name for name in shown if counts(prefix + name, is_folder=True)]
            paths = (prefix + name for name in names if name.endswith(_LISTED))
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
    return {path.rstrip("/") for path in ignored}, {
        up for folder in folders for up in parents_of(folder)
    }


def _read_uses(tree: Path, path: str) -> Uses:
    try:
        descriptor = os.open(f"{tree}/{path}", _READING)
        try:
            size = os.fstat(descriptor).st_size
            data = os.read(descriptor, min(size, MOST_BYTES_READ))
        finally:
            os.close(descriptor)
    except OSError:
        return Uses({})
    if size > MOST_BYTES_READ:
        note_cut(path)
    if path.endswith(_CMAKE):
        data = re.sub(rb"#.*", b"", data)
        targets = {
            library_of_target(name): name for name in map(os.fsdecode, _TARGET.findall(data))
        }
        targets = linked_libraries_in(os.fsdecode(data)) | targets
        return Uses(targets | ({RUNTIME: "CUDA"} if _CMAKE_CUDA.search(data) else {}))
    if path.endswith(LINKING):
        return Uses(linked_libraries_in(os.fsdecode(re.sub(rb"#.*", b"", data))))
    pattern = _EXTERN if path.endswith(_CYTHON) else _INCLUDE
    headers = map(os.fsdecode, pattern.findall(b"\n" + data.removeprefix(b"\xef\xbb\xbf")))
    owners = {header: library_of_header(header) for header in headers}
    return Uses(
        {library: header for header, library in owners.items() if library},
        tuple(header for header, library in owners.items() if library in (None, RUNTIME)),
    )
