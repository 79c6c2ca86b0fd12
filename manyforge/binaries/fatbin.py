"""The GPU code in a file. NVIDIA does not document these layouts; listing needs no unpacking."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf_layout import read_layout
from manyforge.model.gpu_target import Target

MAGIC = bytes.fromhex("50ed55ba")
_CONTAINER, _CONTAINER_SIZE = "<4s2xHQ", 16
_ENTRY, _ENTRY_SIZE = "<H2xLQ12xL8xQ", 48
_EM_CUDA = 190
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_ZSTD = 0x8000
_SMALL_CUBIN = 4096
_PTX_TARGET = re.compile(rb"^\.target\s+sm_([1-9]\d\d?)([af]?)\b", re.MULTILINE)


@dataclass(frozen=True)
class Fatbin:
    """One unit of device code, usually one source file, in each form that it was compiled to."""

    cubins: frozenset[Target] = frozenset()
    ptx: frozenset[Target] = frozenset()
    is_empty: bool = False  # nvcc's link step adds one, for its default architecture
    uses_zstd: bool = False
    sizes: Counter[str] = field(default_factory=Counter, compare=False)  # for "9.0", "9.0 PTX"

    def runs_on(self, gpu: Target) -> bool:
        return any(cubin.runs_on(gpu) for cubin in self.cubins) or self.has_ptx_for(gpu)

    def has_ptx_for(self, gpu: Target) -> bool:
        return any(ptx.runs_on(gpu, as_ptx=True) for ptx in self.ptx)


def fatbins_in_elf(file: BoundedReader) -> Iterator[Fatbin]:
    layout = read_layout(file)
    if layout.machine == _EM_CUDA:
        yield _read_cubin(file)
    # Relocatable code stays behind in a file after it has been linked into the other section.
    for section in layout.sections_named(".nv_fatbin") or layout.sections_named("__nv_relfatbin"):
        yield from read_fatbins(section)


def read_fatbins(section: BoundedReader) -> Iterator[Fatbin]:
    offset = section.skip_zeros(0)
    while offset < section.size:
        magic, header_size, size = section.unpack(_CONTAINER, offset, "a fatbin")
        if magic != MAGIC or header_size < _CONTAINER_SIZE:
            raise BadBinary(f"there is no fatbin at offset {offset:#x} of its device code")
        yield _read_entries(section.part(offset + header_size, size, "a fatbin"))
        offset = section.skip_zeros(offset + header_size + size)


def _read_entries(entries: BoundedReader) -> Fatbin:
    targets: dict[int, set[Target]] = {_CUBIN: set(), _PTX: set()}
    sizes: Counter[str] = Counter()
    offset, is_empty, uses_zstd = 0, True, False
    while offset < entries.size:
        kind, header_size, size, number, flags = entries.unpack(_ENTRY, offset, "a fatbin's entry")
        if header_size < _ENTRY_SIZE:
            raise BadBinary("a fatbin's entry has a damaged header")
        payload = entries.part(offset + header_size, size, "a fatbin's entry")
        if kind in targets:
            suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
            target = _target(number, suffix)
            targets[kind].add(target)
            sizes[f"{target} PTX" if kind == _PTX else str(target)] += size
            uses_zstd = uses_zstd or bool(flags & _ZSTD)
            is_empty = is_empty and kind == _CUBIN and _is_empty_cubin(payload)
        offset += header_size + size
    return Fatbin(frozenset(targets[_CUBIN]), frozenset(targets[_PTX]), is_empty, uses_zstd, sizes)


def _is_empty_cubin(cubin: BoundedReader) -> bool:
    if cubin.size > _SMALL_CUBIN:
        return False
    data = cubin.head(_SMALL_CUBIN)
    return b"\0.shstrtab\0.strtab\0.symtab\0" in data and not re.search(
        rb"\.text\.|\.nv\.(global|constant)", data
    )


def _read_cubin(file: BoundedReader) -> Fatbin:
    """A file of machine code for one GPU. The header's flags were rearranged in ABI version 8."""
    abi_version, flags = file.unpack("<8xB39xL", 0, "the ELF header")
    if abi_version >= 8:
        return Fatbin(cubins=frozenset([_target(flags >> 8 & 0xFF, "a" if flags & 0x8 else "")]))
    return Fatbin(cubins=frozenset([_target(flags & 0xFF, "a" if flags & 0x800 else "")]))


def read_ptx(head: bytes) -> Fatbin | None:
    found = _PTX_TARGET.search(head)
    return Fatbin(ptx=frozenset([_target(int(found[1]), found[2].decode())])) if found else None


def _target(number: int, suffix: str) -> Target:
    if not 10 <= number < 1000:
        raise BadBinary(f"its device code names the architecture {number}")
    return Target(*divmod(number, 10), suffix)
