"""The GPU code in a file. NVIDIA does not document these layouts."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import lz4.block
import zstandard

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf_layout import objects_in, read_layout
from manyforge.binaries.fatbin import MAGIC, Fatbin
from manyforge.model.gpu_target import Target

_CONTAINER, _CONTAINER_SIZE = "<4s2xHQ", 16
_ENTRY, _ENTRY_SIZE = "<H2xLQL8xL4xLQ", 48
_LINKED, _RELOCATABLE = ".nv_fatbin", "__nv_relfatbin"
_START = MAGIC + b"\x01\x00\x10\x00"  # with the version, and the size of the header
_BLOCK = 1 << 22
_EM_CUDA = 190
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_LZ4, _ZSTD = 0x2000, 0x8000
_SMALL_CUBIN = 4096
_LARGEST_UNPACKED = 128 << 20
_LINE_TABLES = re.compile(r"(\.rela?)?\.(debug_(line|str)|nv_debug_(line_sass|ptx_txt))")
_PTX_TARGET = re.compile(rb"^\.target\s+sm_([1-9]\d\d?)([af]?)\b", re.MULTILINE)


class _Entry(NamedTuple):
    kind: int
    number: int  # of the architecture
    flags: int
    has_name: bool  # nvcc names the source only of code with line tables
    payload: BoundedReader
    packed_size: int  # the payload's, without padding
    plain_size: int

    @property
    def is_packed(self) -> bool:
        return bool(self.flags & (_LZ4 | _ZSTD))

    def unpacked(self) -> BoundedReader | None:
        """Return None where that fails: only the driver can say that such code is damaged."""
        if not self.is_packed:
            return self.payload
        with suppress(BadBinary, zstandard.ZstdError, lz4.block.LZ4BlockError):
            packed = self.payload.read(0, self.packed_size, "compressed device code")
            size = min(self.plain_size, _LARGEST_UNPACKED)
            if self.flags & _ZSTD:
                plain = zstandard.ZstdDecompressor().stream_reader(packed).read(size)
            else:
                plain = lz4.block.decompress(packed, uncompressed_size=size)
            return BoundedReader.whole(io.BytesIO(plain)) if plain else None
        return None


def fatbins_in_elf(file: BoundedReader) -> Iterator[Fatbin]:
    layout = read_layout(file)
    if layout.machine == _EM_CUDA:
        yield _read_cubin(file)
    # Relocatable code stays behind in a file after it has been linked into the other section.
    sections = layout.sections_named(_LINKED) or layout.sections_named(_RELOCATABLE)
    for section in sections:
        yield from read_fatbins(section)
    for name in () if sections else (".rodata", ".data"):
        yield from chain.from_iterable(map(_embedded_in, layout.sections_named(name)))


def _embedded_in(data: BoundedReader) -> Iterator[Fatbin]:
    """The output of `nvcc -fatbin` in an array, as code that uses the driver's API keeps it."""
    for start in range(0, data.size, _BLOCK):
        block = data.read(start, min(_BLOCK + len(_START) - 1, data.size - start), "its data")
        for found in re.finditer(re.escape(_START), block):
            with suppress(BadBinary):  # other data can begin so too
                rest = data.part(offset := start + found.start(), data.size - offset, "a fatbin")
                fatbin = _summed_up(next(_containers(rest)))
                yield from [fatbin] if fatbin.cubins or fatbin.ptx else []


def read_fatbins(section: BoundedReader) -> Iterator[Fatbin]:
    return map(_summed_up, _containers(section))


def compressed_code_in(file: BoundedReader) -> Iterator[bytes]:
    """Unpack all compressed device code of a fatbin, an ELF file or a static library."""
    sections = [file]
    if file.head(len(MAGIC)) != MAGIC:
        layouts = map(read_layout, objects_in(file) if file.head(1) == b"!" else [file])
        names = (_LINKED, _RELOCATABLE)
        sections = [part for elf in layouts for name in names for part in elf.sections_named(name)]
    containers = chain.from_iterable(map(_containers, sections))
    for entry in chain.from_iterable(map(_entries, containers)):
        if entry.is_packed and (plain := entry.unpacked()):
            yield plain.head(plain.size)


def _containers(section: BoundedReader) -> Iterator[BoundedReader]:
    offset = section.skip_zeros(0)
    while offset < section.size:
        magic, header_size, size = section.unpack(_CONTAINER, offset, "a fatbin")
        if magic != MAGIC or header_size < _CONTAINER_SIZE:
            raise BadBinary(f"there is no fatbin at offset {offset:#x} of its device code")
        yield section.part(offset + header_size, size, "a fatbin")
        offset = section.skip_zeros(offset + header_size + size)


def _entries(container: BoundedReader) -> Iterator[_Entry]:
    offset, what = 0, "a fatbin's entry"
    while offset < container.size:
        kind, header_size, size, packed, number, name, flags = container.unpack(
            _ENTRY, offset, what
        )
        if header_size < _ENTRY_SIZE:
            raise BadBinary(f"{what} has a damaged header")
        payload = container.part(offset + header_size, size, what)
        (plain,) = container.unpack("<56xQ", offset, what) if header_size >= 64 else (0,)
        yield _Entry(kind, number, flags, bool(name), payload, packed, plain)
        offset += header_size + size


def _summed_up(container: BoundedReader) -> Fatbin:
    targets: dict[int, set[Target]] = {_CUBIN: set(), _PTX: set()}
    sizes: Counter[str] = Counter()
    line_tables, uncompressed, is_empty, uses_zstd = 0, 0, True, False
    for entry in (entry for entry in _entries(container) if entry.kind in targets):
        suffix = next((letter for bit, letter in _SUFFIXES.items() if entry.flags & bit), "")
        target, size = _target(entry.number, suffix), entry.payload.size
        targets[entry.kind].add(target)
        sizes[f"{target} PTX" if entry.kind == _PTX else str(target)] += size
        uses_zstd = uses_zstd or bool(entry.flags & _ZSTD)
        is_cubin = entry.kind == _CUBIN
        is_telling = entry.has_name or (is_empty and size <= _SMALL_CUBIN)
        cubin = entry.unpacked() if is_cubin and is_telling else None
        is_empty = is_empty and cubin is not None and _is_empty_cubin(cubin)
        line_tables += round(size * _share_of_line_tables(cubin)) if cubin else 0
        uncompressed += size if is_cubin and not entry.is_packed else 0
    cubins, ptx = frozenset(targets[_CUBIN]), frozenset(targets[_PTX])
    return Fatbin(cubins, ptx, is_empty, uses_zstd, sizes, line_tables, uncompressed)


def _share_of_line_tables(cubin: BoundedReader) -> float:
    with suppress(BadBinary):
        return min(1, read_layout(cubin).size_of_sections(_LINE_TABLES.fullmatch) / cubin.size)
    return 0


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
