"""The check of CUDA's libraries that code opens by a name which only a toolkit has."""

import posixpath
import re
from collections.abc import Iterator

from manyforge.accelerators.cuda.libraries import library_name
from manyforge.binaries.elf import Elf
from manyforge.checks.siblings import sibling_files
from manyforge.checks.statements import unconditional_text
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.wheel import is_test_data

_HAS_NO_VERSION = ("libnvperf_host.so", "libnvperf_target.so", "libpcsamplingutil.so")
_OPENS = re.compile(r"""\b(?:CDLL|PyDLL|LoadLibrary|dlopen)\(\s*["'](lib[\w-]+\.so)["']""")


def opened_libraries(subject: Subject, expected: Expected) -> Faults:
    held = set(map(posixpath.basename, {*subject.members, *sibling_files(expected)}))
    has_packages = any(name.startswith("nvidia-") for name in subject.required_names)
    runtime = expected.cuda_runtime or ("pip" if has_packages else "system")
    linked = sorted({soname for elf in subject.loadable.values() for soname in elf.needed})
    for path, name in _unversioned(subject):
        if library_name(name) and name not in held and name not in _HAS_NO_VERSION:
            # Those who install CUDA themselves may well have all of the toolkit.
            may_work = runtime == "system" or _joins_texts(subject.binaries.get(path))
            versioned = next((soname for soname in linked if soname.startswith(f"{name}.")), None)
            cure = f"open {versioned} instead" if versioned else "add the number of its soname"
            yield (warning if may_work else error)(
                path, f"opens {name}, a name that only a toolkit has; {cure}"
            )


def _joins_texts(elf: Elf | None) -> bool:
    """Code that Cython made may add the version at run time."""
    return elf is not None and any(symbol.name == "PyUnicode_Concat" for symbol in elf.imports)


def _unversioned(subject: Subject) -> Iterator[tuple[str, str]]:
    for path, texts in subject.binary_texts.items():
        if not (library_name(posixpath.basename(path)) or is_test_data(path)):
            yield from ((path, name) for name in texts.unversioned)
    for path, text in subject.sources.items():
        if (
            b".so" in text
            and _OPENS.search(text.decode(errors="replace"))
            and not is_test_data(path)
        ):
            names = _OPENS.findall(unconditional_text(text))
            yield from ((path, name) for name in names if f"{name}.".encode() not in text)
