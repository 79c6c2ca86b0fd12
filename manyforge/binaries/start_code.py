"""GCC's start-up code that changes the arithmetic of the whole process.

Linking with -ffast-math (before GCC 13), -mdaz-ftz, -mpc32 or -mpc64 adds a constructor that sets
the processor's mode when the library is loaded.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from manyforge.binaries.elf_layout import ElfLayout

_X86_64, _AARCH64 = 62, 183
_LONGEST = 40
_FAST_MATH = "flush subnormal numbers to zero (-ffast-math or -Ofast)"
_PRECISION = "compute `long double` with less precision (-mpc32 or -mpc64)"
# Whole functions, each after the mark that branch protection may put first.
_SETTERS = {
    _X86_64: {
        # stmxcsr; or $0x8040; ldmxcsr; ret
        _FAST_MATH: rb"(?:\xf3\x0f\x1e\xfa)?(\x0f\xae\x5c\x24\xfc.{4,5}\x40\x80\0\0.{0,4}"
        rb"\x0f\xae\x54\x24\xfc\xc3)",
        # fnstcw; movzwl; and $0xfc; maybe or $2; mov; fldcw; ret
        _PRECISION: rb"(?:\xf3\x0f\x1e\xfa)?(\xd9\x7c\x24\xfe.{5}\x80\xe4\xfc(?:\x80\xcc\x02)?.{5}"
        rb"\xd9\x6c\x24\xfe\xc3)",
    },
    # mov $0x1000000; msr fpcr; ret
    _AARCH64: {
        _FAST_MATH: rb"(?:\x5f\x24\x03\xd5)?(\0\x20\xa0[\x52\xd2]\0\x44\x1b\xd5\xc0\x03\x5f\xd6)"
    },
}
_RETURN = {"x86_64": b"\xc3", "aarch64": b"\xc0\x03\x5f\xd6"}


class ModeSetter(NamedTuple):
    effect: str  # what the process then does
    offset: int  # in the file


def mode_setters(layout: ElfLayout, constructors: Iterable[int]) -> Iterator[ModeSetter]:
    for address in constructors if layout.machine in _SETTERS else ():
        code = layout.at(address, "a constructor")
        for effect, pattern in _SETTERS[layout.machine].items():
            if found := re.match(pattern, code.head(_LONGEST), re.DOTALL):
                yield ModeSetter(effect, code.start + found.start(1))


def switch_off(setter: ModeSetter, file: Path, processor: str) -> None:
    """Make it return at once, which gives the library that GCC 13 would have linked."""
    with file.open("r+b") as stream:
        stream.seek(setter.offset)
        stream.write(_RETURN[processor])
