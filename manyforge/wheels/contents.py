"""What a wheel holds and needs, as far as installing and trying it is concerned."""

import posixpath
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf import Elf, has_library_name, read_elf
from manyforge.binaries.elf_layout import MAGIC
from manyforge.wheels.archive import bad_archive, chunks_of, spooled
from manyforge.wheels.dist_info import COMMAND_GROUPS, EntryPoint, parse_entry_points
from manyforge.wheels.names import WheelName
from manyforge.wheels.python_api import is_extension
from manyforge.wheels.wheel import Wheel, data_scheme, install_path, open_wheel


@dataclass(frozen=True, kw_only=True)
class WheelLibrary:
    path: str  # once installed, seen from site-packages
    has_pyinit: bool  # Python can import it under its name
    needed: tuple[str, ...]
    soname: str | None


@dataclass(frozen=True, kw_only=True)
class WheelContents:
    name: WheelName
    files: frozenset[str]  # once installed, seen from site-packages
    requires_dist: tuple[str, ...]
    requires_python: str | None
    top_level: tuple[str, ...]  # importable names; dotted below a namespace package
    libraries: tuple[WheelLibrary, ...]
    outside_libraries: tuple[str, ...]  # needed and not in the wheel, the system's included
    installed_size: int
    commands: tuple[EntryPoint, ...]
    scripts: tuple[str, ...]  # in Python, as installed
    programs: Mapping[str, Elf]  # those that are linked dynamically


def read_contents(wheel: Path) -> WheelContents:
    with open_wheel(wheel) as opened:
        metadata = opened.headers("METADATA")
        found = {install_path(name): _elf(opened, entry) for name, entry in opened.members.items()}
        entries = parse_entry_points(opened.entry_points())
        scripts = [
            install_path(name)
            for name, entry in opened.members.items()
            if data_scheme(name) == "scripts"
            and next(chunks_of(opened.archive, entry), b"").startswith(b"#!python")
        ]
    binaries = {path: elf for path, elf in found.items() if elf and elf.is_loadable}
    libraries = tuple(
        WheelLibrary(
            path=path, has_pyinit=is_extension(path, elf), needed=elf.needed, soname=elf.soname
        )
        for path, elf in sorted(binaries.items())
        if elf.kind == "library"
    )
    inside = {name for one in libraries for name in (posixpath.basename(one.path), one.soname)}
    needed = {name for elf in binaries.values() for name in elf.needed}
    modules = [path for path in found if path.endswith((".py", ".pyd"))]
    return WheelContents(
        name=opened.name,
        files=frozenset(found),
        requires_dist=metadata.all("Requires-Dist"),
        requires_python=metadata.get("Requires-Python") or None,
        top_level=_top_level([*modules, *(one.path for one in libraries if one.has_pyinit)]),
        libraries=libraries,
        outside_libraries=tuple(sorted(needed - inside)),
        installed_size=sum(entry.file_size for entry in opened.members.values()),
        commands=tuple(entry for entry in entries if entry.group in COMMAND_GROUPS),
        scripts=tuple(scripts),
        programs={
            path: elf for path, elf in binaries.items() if elf.kind == "program" and elf.loader
        },
    )


def _elf(wheel: Wheel, entry: zipfile.ZipInfo) -> Elf | None:
    chunks = chunks_of(wheel.archive, entry)
    head = next(chunks, b"")
    if not head.startswith(MAGIC):
        return None
    with spooled(chain([head], chunks)) as stream:
        try:
            return read_elf(BoundedReader.whole(stream))
        except BadBinary as error:
            if has_library_name(entry.filename):
                raise bad_archive(f"{entry.filename} cannot be loaded: {error}") from error
            return None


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
