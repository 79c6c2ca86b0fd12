"""The libraries of a wheel for Windows."""

import posixpath
from dataclasses import replace
from pathlib import Path

from manyforge.checks.reading import read_subject
from manyforge.wheels.contents import WheelContents, WheelLibrary
from manyforge.wheels.wheel import PREFIX, install_path, is_test_data

WINDOWS_TAGS = {"x86_64": "win_amd64", "aarch64": "win_arm64"}


def with_dlls(contents: WheelContents, wheel: Path) -> WheelContents:
    """In place of its ELF files, which Windows cannot load."""
    own = {tag.removeprefix("win_") for tag in contents.name.platforms}
    found = {install_path(at): one for at, one in read_subject(wheel, hashed=False).foreign.items()}
    libraries = tuple(
        WheelLibrary(path=path, has_pyinit=path.endswith(".pyd"), needed=one.needed, soname=None)
        for path, one in sorted(found.items())
        if (one.system, one.kind) == ("Windows", "library")
        and own.intersection(one.processors)
        and not (is_test_data(path) or path.startswith(PREFIX))
    )
    inside = {posixpath.basename(path).lower() for path in found}
    outside = {name for one in libraries for name in one.needed if name.lower() not in inside}
    return replace(
        contents, libraries=libraries, outside_libraries=tuple(sorted(outside)), programs={}
    )
