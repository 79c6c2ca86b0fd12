"""Which interpreters a wheel's binaries work with, held against what its tags promise."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from manyforge.binaries.elf import Elf
from manyforge.wheels.names import WheelName

_API_SYMBOL = re.compile(r"_?Py[A-Za-z0-9]*_\w+")
_ONE_CPYTHON = re.compile(r"\.cpython-(?P<abi>\d+[a-z]*)(-[\w-]+)?\.so\Z")
_LIBPYTHON = re.compile(r"libpython\d(\.\d+[a-z]*)?\.so(\.\d+)*")


def is_libpython(soname: str) -> bool:
    return bool(_LIBPYTHON.fullmatch(soname))


def is_extension(path: str, elf: Elf) -> bool:
    """Whether Python can import the file, under the name that it has."""
    folder, file = posixpath.split(path)
    module = file.partition(".")[0]
    module = posixpath.basename(folder) if module == "__init__" else module
    entry_points = {f"PyInit_{module}", f"PyModExport_{module}"}
    return file.endswith(".so") and not entry_points.isdisjoint(elf.python_exports)


def python_imports(binaries: Mapping[str, Elf]) -> dict[str, list[str]]:
    """Map each library that calls into the interpreter to the symbols that it needs."""
    libraries = {path: elf for path, elf in binaries.items() if elf.kind == "library"}
    own = {name for elf in libraries.values() for name in elf.python_exports}
    used = {
        path: sorted(
            symbol.name
            for symbol in elf.imports
            if _API_SYMBOL.fullmatch(symbol.name) and not symbol.weak and symbol.name not in own
        )
        for path, elf in libraries.items()
    }
    return {path: symbols for path, symbols in used.items() if symbols}


def untrue_python_tags(name: WheelName, binaries: Mapping[str, Elf]) -> Iterator[tuple[str, str]]:
    """The files that the Python and ABI tags are untrue of, each with a clause that says why."""
    promise = f"the tag says {'.'.join(name.pythons)}-{'.'.join(name.abis)}"
    used = python_imports(binaries)
    served = _served_abis(name)
    for path, elf in binaries.items():
        if elf.kind != "library":
            continue
        suffix = _ONE_CPYTHON.search(path)
        if suffix and f"cp{suffix['abi']}" not in served:
            yield path, f"is an extension for cp{suffix['abi']} only, but {promise}"
        elif suffix and (others := _unserved(path[: suffix.start()], served, binaries)):
            yield path, f"has no counterpart for {others[0]}, but {promise}"
        elif path in used and not suffix and "abi3" not in name.abis and len(served) != 1:
            yield path, f"uses Python's C API ({used[path][0]}), but {promise}"
        elif path.endswith(".abi3.so") and any(abi.endswith("t") for abi in served):
            yield path, f"is for the stable ABI, which free-threaded Python lacks, but {promise}"


def _served_abis(name: WheelName) -> set[str]:
    """The ABIs of single CPython versions; none if the tags promise more than those."""
    if name.abis == ("none",):
        # cp311-none is installed on CPython 3.11 alone.
        abis = {python + "m" * (python in ("cp35", "cp36", "cp37")) for python in name.pythons}
    else:
        abis = set(name.abis)
    return abis if all(re.fullmatch(r"cp\d\d+[a-z]*", abi) for abi in abis) else set()


def _unserved(module: str, abis: set[str], binaries: Mapping[str, Elf]) -> list[str]:
    return sorted(
        abi
        for abi in abis
        if len(abis) > 1
        and not any(path.startswith(f"{module}.cpython-{abi[2:]}-") for path in binaries)
    )
