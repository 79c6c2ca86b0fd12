"""Mending what a back end packs wrongly: copies of one library, and scripts that cannot start."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from manyforge.binaries.elf import Elf
from manyforge.logs import Log
from manyforge.wheels.archive import chunks_of, read_small
from manyforge.wheels.dist_info import Recorded
from manyforge.wheels.programs import mended_script, script_problem
from manyforge.wheels.wheel import Wheel, data_scheme

_FOR_LINKING = (".h", ".hpp", ".cuh", ".cmake", ".pc")
_OPENS_BY_NAME = (b"ctypes", b"cffi", b"load_library", b"dlopen", b"tvm_ffi")


def spare_copies(
    wheel: Wheel, hashes: Mapping[str, Recorded], binaries: Mapping[str, Elf], *, is_needed: bool
) -> set[str]:
    """Of `libx.so` and `libx.so.1.2`, once links to `libx.so.1`, those that nothing asks for.

    `is_needed`: a later stage builds against the wheel.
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
    """Each script whose first line had to change, with its new content."""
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
