"""Mending what a back end packs wrongly: copies of a library, and programs that cannot start."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from manyforge.binaries.elf import Elf
from manyforge.logs import Log
from manyforge.wheels.archive import chunks_of, read_small
from manyforge.wheels.dist_info import Recorded
from manyforge.wheels.wheel import Wheel, data_scheme

_FOR_LINKING = (".h", ".hpp", ".cuh", ".cmake", ".pc")
_OPENS_BY_NAME = (b"ctypes", b"cffi", b"load_library", b"dlopen", b"tvm_ffi")
_USUAL_LOADER = re.compile(r"/(usr/)?lib(32|64|x32)?/ld[\w.-]*\.so\.\d|/system/bin/linker(64)?")
_FIRST_LINE = re.compile(rb"#![ \t]*(?P<program>[^\s]+)(?P<options>[^\r\n]*)(?P<end>\r?)")
_USUAL_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin")
_PYTHON = re.compile(rb"python[\d.]*t?")
_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}


def spare_copies(
    wheel: Wheel, hashes: Mapping[str, Recorded], binaries: Mapping[str, Elf], *, is_needed: bool
) -> set[str]:
    """Find the copies of `libx.so.1`, such as `libx.so.1.2`, that nothing asks for.

    `is_needed` says that a later stage builds against the wheel.
    """
    groups = defaultdict(list)
    for member, elf in binaries.items():
        real = posixpath.join(posixpath.dirname(member), elf.soname or "")
        is_alias = posixpath.basename(member).startswith(f"{_stem(real)}.so") and member != real
        if is_alias and hashes.get(real) == hashes[member]:
            groups[real].append(member)
    linked = {name for elf in binaries.values() for name in elf.needed}
    is_for_linking = is_needed or any(member.endswith(_FOR_LINKING) for member in wheel.members)
    texts = [member for member in wheel.members if member not in binaries]
    texts = [member for member in texts if not member.startswith(f"{wheel.dist_info}/")]
    spare = set()
    for real, aliases in groups.items():
        if _mentions(wheel, texts, _stem(real).encode()):
            continue
        # The bare name is the one that a linker asks for, and one that code can put together.
        keep_bare = (
            is_for_linking
            or posixpath.basename(real) not in linked
            or _mentions(
                wheel, [member for member in texts if member.endswith(".py")], *_OPENS_BY_NAME
            )
        )
        for alias in aliases:
            name = posixpath.basename(alias).encode() + b"\0"
            if not ((keep_bare and alias.endswith(".so")) or _mentions(wheel, [*binaries], name)):
                spare.add(alias)
    return spare


def _stem(path: str) -> str:
    return re.sub(r"\.so(\..*)?\Z", "", posixpath.basename(path))


def _mentions(wheel: Wheel, members: list[str], *words: bytes) -> bool:
    for member in members:
        tail = b""
        for chunk in chunks_of(wheel.archive, wheel.members[member]):
            text, tail = tail + chunk, chunk[-256:]
            if any(word in text for word in words):
                return True
    return False


def mended_scripts(wheel: Wheel, scratch: Path, log: Log) -> dict[str, Path]:
    """Rewrite each script whose first line cannot work, and return the new files."""
    files = {}
    for number, (member, entry) in enumerate(sorted(wheel.members.items())):
        is_command = data_scheme(member) == "scripts"
        can_be_run = is_command or entry.external_attr >> 16 & 0o111
        if can_be_run and script_problem(next(chunks_of(wheel.archive, entry), b"")):
            content = read_small(wheel.archive, entry)
            if (mended := mended_script(content, is_command=is_command)) != content:
                log(f"mending the first line of {member}")
                files[member] = scratch / f"script-{number}"
                files[member].write_bytes(mended)
    return files


def is_usual_loader(path: str) -> bool:
    return bool(_USUAL_LOADER.fullmatch(path))


def usual_loader(processor: str) -> str | None:
    return _LOADERS.get(processor)


def script_problem(line: bytes) -> str | None:
    """Why a script with this first line cannot start, as a clause about the file."""
    found = _FIRST_LINE.match(line)
    if not found or line.startswith(b"#!python"):  # the installer rewrites that line
        return None
    program = found["program"].decode(errors="replace")
    if posixpath.dirname(program) not in _USUAL_FOLDERS:
        return f"is started by {program}, which users do not have"
    return "has Windows line ends, so it cannot start on Linux" if found["end"] else None


def mended_script(content: bytes, *, is_command: bool) -> bytes:
    """Give a script Unix line ends, and an interpreter that the user's machine has."""
    found = _FIRST_LINE.match(content)
    if not found or not script_problem(content):
        return content
    folder, name = posixpath.split(found["program"])
    if folder.decode(errors="replace") not in _USUAL_FOLDERS:
        if _PYTHON.fullmatch(name):
            line = b"#!python" if is_command else b"#!/usr/bin/env python3"
        elif name in (b"bash", b"sh", b"env"):
            line = (b"#!/usr/bin/" if name == b"env" else b"#!/bin/") + name + found["options"]
        else:
            return content
        content = line + content[found.start("end") :]
    # A script that carries an archive after its text must keep its bytes.
    return content.replace(b"\r\n", b"\n") if found["end"] and b"\0" not in content else content
