"""The parts of a shared library's name."""

import re

# A repair puts a hash into the name of what it bundles: libcuda-1a2b3c4d.so.1.
_SONAME = re.compile(r"lib(?P<stem>.+?)(?:-[0-9a-f]{8})*\.so(?:\.(?P<number>[0-9]{1,9}).*)?")


def soname_stem(soname: str) -> str:
    """`libcudnn.so.9` -> `cudnn`."""
    found = _SONAME.fullmatch(soname)
    return found["stem"] if found else ""


def soname_number(soname: str) -> int | None:
    """`libcudnn.so.9` -> 9."""
    found = _SONAME.fullmatch(soname)
    return int(found["number"]) if found and found["number"] else None
