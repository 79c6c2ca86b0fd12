"""Which static libraries each link took code from, as the linker's maps tell."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from manyforge.in_container.request import BuildRequest

_FOLDER = "link-maps"
_WRAPPER = """#!/bin/bash
linker={linker}
[[ $COLLECT_GCC_OPTIONS =~ .*-fuse-ld=([a-z]+) ]] && linker=ld.${{BASH_REMATCH[1]}}
exec "$linker" -Map="$(mktemp -p {maps})" "$@"
"""
_MEMBER = re.compile(r"^(/.+?\.a)\(", re.MULTILINE)
_OUTPUT = re.compile(r"^OUTPUT\((.+) \S+\)$", re.MULTILINE)


def mapping_variables(request: BuildRequest) -> dict[str, str]:
    """GCC takes a `real-ld` in COMPILER_PATH before any linker. A map changes no output."""
    if not request.spec.wheel.sbom:
        return {}
    named = subprocess.check_output(["gcc", "-print-prog-name=ld"], text=True).strip()
    folder = Path(request.work, _FOLDER)
    folder.mkdir(exist_ok=True)
    linker, maps = shlex.quote(shutil.which(named) or named), shlex.quote(str(folder))
    (folder / "real-ld").write_text(_WRAPPER.format(linker=linker, maps=maps))
    (folder / "real-ld").chmod(0o755)
    return {"COMPILER_PATH": str(folder)}


def has_maps(request: BuildRequest) -> bool:
    return any(Path(request.work, _FOLDER).glob("tmp.*"))


def static_libraries(request: BuildRequest, members: Collection[str]) -> set[Path]:
    """Those from outside the project, in links whose output has the name of one of `members`."""
    names = {_stem(member) for member in members}
    found = set()
    for file in Path(request.work, _FOLDER).glob("tmp.*"):
        text = file.read_text(errors="surrogateescape")
        if names.intersection(map(_stem, _OUTPUT.findall(text))):
            found |= {Path(path).resolve() for path in _MEMBER.findall(text)}
    return {path for path in found if path.exists() and not path.is_relative_to(request.project)}


def _stem(path: str) -> str:
    """An install step may add or drop a version or an interpreter's suffix."""
    return Path(path).name.partition(".")[0]
