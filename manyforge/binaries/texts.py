"""What the constant strings of an ELF file tell: what it opens by name, its NumPy and its JAX."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from manyforge.binaries.bounded_reader import BoundedReader
from manyforge.binaries.elf import Elf
from manyforge.binaries.elf_layout import read_layout

_BLOCK, _OVERLAP = 8 << 20, 256
# A linker keeps a string that ends another only once, so any character may stand before these.
_LIBRARY = re.compile(rb"lib[\w-]{2,30}\.so(?:(?:\.\d+)+|\.[%{]|\.?\0)")
_NVRTC = "nvrtcCompileProgram"
_NUMPY_FLOOR = re.compile(rb"C-API version 0x%x \(NumPy (\d\.\d\d?)\)")
_NUMPY_SIGNS = {
    "api": re.compile(rb"_ARRAY_API"),
    "old core": re.compile(rb"numpy\.core\.(_multiarray_umath|multiarray(?! failed))"),
    "new core": re.compile(rb"numpy\._core(?!\.\w+ failed)"),
    "pybind11": re.compile(rb"pybind11 numpy support requires"),
    "asks the version": re.compile(rb"NumpyVersion"),  # as pybind11 does from 2.12 on
    "only 1": re.compile(rb"built with PYBIND11_NUMPY_1_ONLY"),
}


@dataclass(frozen=True, kw_only=True)
class ElfTexts:
    unversioned: tuple[str, ...] = ()  # as `libx.so`: named so, and never with a version
    versioned: tuple[str, ...] = ()  # as `libx.so.1`
    numpy_1_only: str | None = None  # what it was compiled with that predates NumPy 2
    oldest_numpy: str | None = None  # where its headers say so
    compiles_kernels: bool = False  # at run time, with NVRTC


def read_texts(file: BoundedReader, elf: Elf) -> ElfTexts:
    imports = {symbol.name for symbol in elf.imports}
    opens = not imports.isdisjoint(("dlopen", "dlmopen"))
    uses_python = not imports.isdisjoint(("PyImport_ImportModule", "PyImport_Import"))
    names: set[str] = set()
    signs: set[str] = set()
    floors: set[bytes] = set()
    compiles_kernels = _NVRTC in imports
    for block in _constants(file) if opens or uses_python else ():
        if opens:
            compiles_kernels = compiles_kernels or _NVRTC.encode() in block
            names.update(name.decode() for name in _LIBRARY.findall(block))
        if uses_python:
            signs.update(sign for sign, pattern in _NUMPY_SIGNS.items() if pattern.search(block))
            floors.update(_NUMPY_FLOOR.findall(block))
    bare = {name.removesuffix("\0") for name in names if name.endswith(".so\0")}
    numbered = {name.partition(".so.")[0] + ".so" for name in names if ".so." in name}
    return ElfTexts(
        unversioned=tuple(sorted(bare - numbered)),
        versioned=tuple(sorted(name for name in names if name[-1].isdigit())),
        numpy_1_only=_predates_numpy_2(signs),
        oldest_numpy=max(floors).decode() if floors else None,
        compiles_kernels=compiles_kernels,
    )


def has_xla_handlers(file: BoundedReader) -> bool:
    """XLA's headers have each handler check the size of this struct, and name it in the error."""
    return any(b"XLA_FFI_CallFrame" in block for block in _constants(file))


def _constants(file: BoundedReader) -> Iterator[bytes]:
    for section in read_layout(file).sections_named(".rodata"):
        for offset in range(0, section.size, _BLOCK):
            yield section.read(offset, min(_BLOCK + _OVERLAP, section.size - offset), "a constant")


def _predates_numpy_2(signs: set[str]) -> str | None:
    """NumPy 2 has moved its core, so whatever knows it looks in the new place."""
    if "only 1" in signs:
        return "PYBIND11_NUMPY_1_ONLY"
    if "pybind11" in signs and "asks the version" not in signs:
        return "a pybind11 older than 2.12"
    is_old = {"api", "old core"} <= signs and signs.isdisjoint(("new core", "asks the version"))
    return "the C API of NumPy 1" if is_old else None
