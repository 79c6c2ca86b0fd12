"""The one description of what a wheel, or an archive of libraries, holds and needs.

`read_contents` fills it in for a Linux wheel, also inside a container. The checks read any archive
into `checks.subject.Subject`, which extends it.
"""

import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf import Elf, has_library_name, read_elf
from manyforge.binaries.elf_layout import MAGIC
from manyforge.binaries.foreign import ForeignBinary
from manyforge.wheels.archive import bad_archive, chunks_of, spooled
from manyforge.wheels.dist_info import COMMAND_GROUPS, EntryPoint, Headers, parse_entry_points
from manyforge.wheels.names import WheelName
from manyforge.wheels.python_api import is_extension
from manyforge.wheels.requirements import required
from manyforge.wheels.wheel import (
    PREFIX,
    data_scheme,
    install_path,
    is_test_data,
    open_wheel,
    top_folders,
)

Fingerprint = tuple[int, int | None]  # size and CRC


class ArchiveMember(NamedTuple):
    size: int
    packed: int | None = None  # a tar file does not record it
    is_link: bool = False
    is_executable: bool = False
    crc: int | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        return self.size, self.crc


@dataclass(frozen=True, kw_only=True)
class WheelLibrary:
    path: str  # once installed, relative to site-packages
    has_pyinit: bool  # Python can import it under its name
    needed: tuple[str, ...]
    soname: str | None


@dataclass(kw_only=True)
class WheelContents:
    """The fields are keyed by member name. Paths in the properties are those after installation."""

    file: str
    size: int
    kind: Literal["wheel", "sdist", "libraries"]
    name: WheelName | None = None  # of a wheel whose file name is valid
    members: dict[str, ArchiveMember] = field(default_factory=dict)
    texts: dict[str, bytes] = field(default_factory=dict)  # metadata files
    binaries: dict[str, Elf] = field(default_factory=dict)  # for a processor, not for a GPU
    foreign: dict[str, ForeignBinary] = field(default_factory=dict)  # for Windows or macOS
    first_lines: dict[str, bytes] = field(default_factory=dict)  # of executable scripts

    def without_binaries(self, paths: Collection[str]) -> Self:
        kept = {name: elf for name, elf in self.binaries.items() if install_path(name) not in paths}
        return replace(self, binaries=kept)

    # Metadata

    @property
    def label(self) -> str:
        return self.name.label if self.name else ""

    @property
    def platforms(self) -> tuple[str, ...]:
        return self.name.platforms if self.name else ()

    @property
    def is_for_windows(self) -> bool:
        return any(platform.startswith("win") for platform in self.platforms[:1])

    @cached_property
    def dist_info(self) -> str | None:
        folders = top_folders(self.members, ".dist-info")
        return folders[0] if self.kind == "wheel" and len(folders) == 1 else None

    def headers(self, file: str) -> Headers | None:
        """Parse a file of the dist-info folder, if it could be read."""
        text = self.texts.get(f"{self.dist_info}/{file}")
        return None if text is None else Headers.parse(text)

    @cached_property
    def requires_dist(self) -> tuple[str, ...]:
        metadata = self.headers("METADATA")
        return metadata.all("Requires-Dist") if metadata else ()

    @cached_property
    def requires_python(self) -> str:
        metadata = self.headers("METADATA")
        return metadata.get("Requires-Python") if metadata else ""

    @cached_property
    def requirements(self) -> list[Requirement]:
        """The requirements that belong to no extra."""
        return required(self.requires_dist)

    @cached_property
    def required_names(self) -> frozenset[str]:
        return frozenset(canonicalize_name(requirement.name) for requirement in self.requirements)

    @property
    def entry_points(self) -> bytes:
        return self.texts.get(f"{self.dist_info}/entry_points.txt", b"")

    @cached_property
    def commands(self) -> list[EntryPoint]:
        entries = parse_entry_points(self.entry_points)
        return [entry for entry in entries if entry.group in COMMAND_GROUPS]

    # Files

    @cached_property
    def files(self) -> frozenset[str]:
        return frozenset(map(install_path, self.members))

    @cached_property
    def installed_folders(self) -> frozenset[str]:
        return frozenset(posixpath.dirname(path) or "." for path in self.files)

    @property
    def installed_size(self) -> int:
        return sum(member.size for member in self.members.values())

    @property
    def python_scripts(self) -> list[str]:
        return [
            install_path(member)
            for member, line in self.first_lines.items()
            if data_scheme(member) == "scripts" and line.startswith(b"#!python")
        ]

    @cached_property
    def top_level(self) -> tuple[str, ...]:
        """The outermost importable names. One below a namespace package is dotted."""
        modules = (path for path in self.files if path.endswith((".py", ".pyd")))
        extensions = (library.path for library in self.libraries if library.has_pyinit)
        return _top_level([*modules, *extensions])

    # Binaries

    @cached_property
    def loadable(self) -> dict[str, Elf]:
        """The libraries and programs for Linux, by member name."""
        return {member: elf for member, elf in self.binaries.items() if elf.is_loadable}

    @cached_property
    def libraries(self) -> tuple[WheelLibrary, ...]:
        """The libraries for the wheel's own system."""
        found = self._dlls() if self.is_for_windows else self._shared_objects()
        return tuple(sorted(found, key=lambda library: library.path))

    @cached_property
    def programs(self) -> dict[str, Elf]:
        """The dynamically linked programs. Those for Windows are not read."""
        return {
            install_path(member): elf
            for member, elf in self.loadable.items()
            if elf.kind == "program" and elf.loader and not self.is_for_windows
        }

    @cached_property
    def outside_libraries(self) -> tuple[str, ...]:
        """The libraries that are needed and not held, including the system's."""
        if self.is_for_windows:  # which ignores case
            held = {posixpath.basename(member).lower() for member in self.foreign}
            needed = {name for library in self.libraries for name in library.needed}
            return tuple(sorted(name for name in needed if name.lower() not in held))
        links = (name for name, member in self.members.items() if member.is_link)
        held = set(map(posixpath.basename, [*links, *(library.path for library in self.libraries)]))
        held.update(library.soname for library in self.libraries if library.soname)
        return tuple(sorted({name for elf in self.loadable.values() for name in elf.needed} - held))

    def _shared_objects(self) -> Iterator[WheelLibrary]:
        for member, elf in self.loadable.items():
            if elf.kind == "library":
                path = install_path(member)
                has_pyinit = self.kind == "wheel" and is_extension(path, elf)
                yield WheelLibrary(
                    path=path, has_pyinit=has_pyinit, needed=elf.needed, soname=elf.soname
                )

    def _dlls(self) -> Iterator[WheelLibrary]:
        processors = {platform.removeprefix("win_") for platform in self.platforms}
        for member, binary in self.foreign.items():
            path = install_path(member)
            is_dll = (binary.system, binary.kind) == ("Windows", "library")
            is_imported = not (is_test_data(path) or path.startswith(PREFIX))
            if is_dll and is_imported and processors.intersection(binary.processors):
                yield WheelLibrary(
                    path=path, has_pyinit=path.endswith(".pyd"), needed=binary.needed, soname=None
                )


def read_contents(path: Path) -> WheelContents:
    """Read a wheel's metadata and ELF files. Raises BadArchive if either is damaged."""
    with open_wheel(path) as wheel:
        contents = WheelContents(
            file=path.name, size=path.stat().st_size, kind="wheel", name=wheel.name
        )
        contents.texts[f"{wheel.dist_info}/METADATA"] = wheel.read("METADATA")
        contents.texts[f"{wheel.dist_info}/entry_points.txt"] = wheel.entry_points()
        parse_entry_points(wheel.entry_points())
        for member, entry in wheel.members.items():
            mode = entry.external_attr >> 16
            contents.members[member] = ArchiveMember(
                entry.file_size,
                entry.compress_size,
                stat.S_ISLNK(mode),
                bool(mode & 0o111),
                entry.CRC,
            )
            chunks = chunks_of(wheel.archive, entry)
            head = next(chunks, b"")
            if head.startswith(b"#!"):
                contents.first_lines[member] = head.partition(b"\n")[0]
            elif head.startswith(MAGIC) and (elf := _elf(member, chain([head], chunks))):
                contents.binaries[member] = elf
    return contents


def _elf(member: str, chunks: Iterable[bytes]) -> Elf | None:
    with spooled(chunks) as stream:
        try:
            elf = read_elf(BoundedReader.whole(stream))
        except BadBinary as error:
            if has_library_name(member):
                raise bad_archive(f"{member} cannot be loaded: {error}") from error
            return None
    return None if elf.kind == "device" else elf


def _top_level(module_files: Iterable[str]) -> tuple[str, ...]:
    """The outermost packages and modules. A folder without `__init__` is only a namespace."""
    modules = set()
    for path in module_files:
        *folders, file = path.split("/")
        name = file.partition(".")[0]
        parts = (*folders, name) if name != "__init__" else tuple(folders)
        if parts and all(part.isidentifier() for part in parts) and name != "__main__":
            modules.add((parts, name == "__init__"))
    packages = {parts for parts, is_package in modules if is_package}
    names = set()
    for parts, _ in modules:
        outer = (parts[:depth] for depth in range(1, len(parts)) if parts[:depth] in packages)
        names.add(".".join(next(outer, parts)))
    return tuple(sorted(names))
