"""Checks that loading a library changes nothing for the others in the process."""

import posixpath
import re

from manyforge.binaries.elf import RUNTIME_SYMBOLS
from manyforge.checks.subject import Faults, Subject, warning
from manyforge.model.expected import Expected

# It is their purpose to define these symbols.
_RUNTIME_ITSELF = re.compile(
    r"lib(stdc\+\+|c\+\+(abi)?|gcc_s|unwind|c|[gi]?omp5?|cudart|python[\d.]+\w?|[atlh]\w*san)[-.]"
    r"|.*(malloc|preload|proxy|inject|intercept)|ld-"
)
_OF_THE_SYSTEM = re.compile(r"lib(c|m|dl|pthread|stdc\+\+|gcc_s)\.so\.\d+")
_CURES = {
    "the C library's allocator": "give its own allocator a prefix, or hide it",
    "Python": "do not link libpython",
}


def arithmetic_mode(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        for setter in elf.mode_setters if elf.kind == "library" else ():
            yield warning(path, f"makes the whole process {setter.effect} once it is loaded")


def runtime_symbols(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        name = elf.soname or posixpath.basename(path)
        if elf.kind != "library":
            continue
        if _OF_THE_SYSTEM.fullmatch(name):
            yield warning(path, f"takes the place of the system's {name} if it is loaded first")
        elif not _RUNTIME_ITSELF.match(name):
            for runtime, symbol in {
                RUNTIME_SYMBOLS[name]: name for name in elf.runtime_exports
            }.items():
                cure = _CURES.get(runtime, "link that dynamically, or with -Wl,--exclude-libs,ALL")
                yield warning(
                    path,
                    f"exports symbols of {runtime}, such as {symbol}, which can replace the real"
                    f" ones for other libraries; {cure}",
                )
