"""What an ELF file asks of the dynamic loader."""

import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Literal, NamedTuple

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf_layout import ElfLayout, read_layout, table
from manyforge.binaries.start_code import ModeSetter, mode_setters

# By e_machine and byte order, under their names in platform tags.
_PROCESSORS = {
    (3, "<"): "i686",
    (21, "<"): "ppc64le",
    (21, ">"): "ppc64",
    (22, ">"): "s390x",
    (40, "<"): "armv7l",
    (62, "<"): "x86_64",
    (183, "<"): "aarch64",
    (190, "<"): "cuda",
    (224, "<"): "amdgpu",
    (243, "<"): "riscv64",
    (258, "<"): "loongarch64",
}
_ET_EXEC, _ET_DYN = 2, 3
_PT_DYNAMIC, _PT_INTERP, _PT_STACK, _PT_PROPERTY = 2, 3, 0x6474E551, 0x6474E553
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH = 1, 4, 5, 6, 10, 14, 15, 29
_GNU_HASH, _VERSYM, _FLAGS_1, _VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFE
_RELA, _RELASZ, _INIT_ARRAY, _INIT_ARRAYSZ = 7, 8, 25, 27
_RELATIVE = (8, 1027)  # the relocation's number on x86-64 and on aarch64
_SHT_DYNSYM = 11
_DF_1_PIE = 0x08000000
_WEAK = 2  # as a symbol's binding, and as a version's flag
_MAX_ROWS = 0x8000  # of the dynamic section and of the version table
_MAX_RELOCATIONS = 5_000_000
_MAX_NAME_BYTES = 64 << 20
# A library that defines one of these holds a copy of that run-time library.
RUNTIME_SYMBOLS = {
    "malloc": "the C library's allocator",
    "_Znwm": "the C++ run-time library",
    "_ZNSt8ios_base4InitC1Ev": "the C++ run-time library",
    "__cxa_throw": "the C++ run-time library",
    "_Unwind_RaiseException": "libgcc",
    "GOMP_parallel": "OpenMP",
    "__kmpc_fork_call": "OpenMP",
    "cudaMalloc": "the CUDA runtime",
    "Py_Initialize": "Python",
}
_NOTED_EXPORTS = (b"Py", b"_Py", *(f"{name}\0".encode() for name in RUNTIME_SYMBOLS))


class ImportedSymbol(NamedTuple):
    name: str
    version: str
    weak: bool


class VersionNeed(NamedTuple):
    library: str
    version: str


@dataclass(frozen=True, kw_only=True)
class Elf:
    processor: str
    kind: Literal["library", "program", "object", "device"]
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    version_needs: tuple[VersionNeed, ...] = ()
    imports: tuple[ImportedSymbol, ...] = ()
    python_exports: tuple[str, ...] = ()  # defined symbols that start with Py or _Py
    runtime_exports: tuple[str, ...] = ()  # of RUNTIME_SYMBOLS
    mode_setters: tuple[ModeSetter, ...] = ()
    loader: str | None = None  # of a program that is linked dynamically
    stack: Literal["executable", "protected", "unstated"] = "unstated"
    x86_level: int = 1  # as in x86-64-v3

    @property
    def is_loadable(self) -> bool:
        return self.kind in ("library", "program")

    @property
    def search_path(self) -> tuple[str, ...]:
        """The loader ignores RPATH where there is a RUNPATH."""
        return self.runpath or self.rpath


def is_loader(soname: str) -> bool:
    return soname.startswith(("ld-linux", "ld64.so", "ld-musl"))


def has_library_name(path: str) -> bool:
    return bool(re.search(r"\.so(\.[0-9][^/]*)?\Z", path))


def read_elf_file(path: Path) -> Elf:
    with path.open("rb") as stream:
        return read_elf(BoundedReader.whole(stream))


def processor_of(path: Path) -> str:
    """From the header alone, as the loader's search asks. torch's libraries have many symbols."""
    with path.open("rb") as stream:
        return _processor(read_layout(BoundedReader.whole(stream)))


def _processor(layout: ElfLayout) -> str:
    return _PROCESSORS.get((layout.machine, layout.order), f"machine {layout.machine}")


def read_elf(file: BoundedReader) -> Elf:
    """Raises BadBinary for a file that the loader would refuse or crash on."""
    layout = read_layout(file)
    processor = _processor(layout)
    if processor in ("cuda", "amdgpu"):
        return Elf(processor=processor, kind="device")
    dynamic = layout.segment(_PT_DYNAMIC)
    only_debug_data = dynamic is not None and not dynamic.size
    if layout.type not in (_ET_EXEC, _ET_DYN) or only_debug_data:
        return Elf(processor=processor, kind="object")
    layout.require_loadable()
    elf = Elf(processor=processor, kind="program", x86_level=_x86_level(layout))
    if stack := layout.segment(_PT_STACK):
        elf = replace(elf, stack="executable" if stack.flags & 1 else "protected")
    if loader := layout.segment(_PT_INTERP):
        name = layout.file.read(loader.offset, min(loader.size, 4096), "the loader's name")
        elf = replace(elf, loader=name.partition(b"\0")[0].decode(errors="replace"))
    if dynamic is None:
        if layout.type == _ET_DYN:
            raise BadBinary("the dynamic section is missing")
        return elf
    row = layout.order + ("QQ" if layout.wide else "LL")
    count = min(dynamic.size // struct.calcsize(row), _MAX_ROWS)
    rows = table(layout.at(dynamic.address, "the dynamic section"), row, 0, count, "a segment")
    return _with_linkage(elf, layout, list(takewhile(lambda row: row[0], rows)))


class _Strings:
    def __init__(self, layout: ElfLayout, tags: Mapping[int, int]) -> None:
        what = "the table of names"
        if _STRTAB not in tags:
            raise BadBinary(f"{what} is missing")
        self.data = layout.at(tags[_STRTAB], what).read(0, tags.get(_STRSZ, 0), what)
        self._budget = _MAX_NAME_BYTES

    def __getitem__(self, offset: int) -> str:
        end = self.data.find(b"\0", min(offset, len(self.data)))
        self._budget -= end - offset
        if end < 0 or self._budget < 0:
            raise BadBinary("the table of names is damaged")
        return self.data[offset:end].decode(errors="replace")


def _with_linkage(elf: Elf, layout: ElfLayout, rows: list[tuple[int, ...]]) -> Elf:
    tags = {row[0]: row[1] for row in rows}
    strings = _Strings(layout, tags)
    needed = tuple(strings[value] for tag, value in rows if tag == _NEEDED)
    needs = list(_version_needs(layout, tags, strings))
    for _, need, _ in needs:
        if need.library not in needed and not is_loader(need.library):
            raise BadBinary(
                f"the version table names {need.library}, which is not a needed library"
            )
    imports, exports = _symbols(
        layout, tags, strings, {index: need.version for index, need, _ in needs}
    )
    python_exports = tuple(name for name in exports if name.startswith(("Py", "_Py")))
    started = elf.loader is not None and _SONAME not in tags and not python_exports
    is_program = layout.type == _ET_EXEC or tags.get(_FLAGS_1, 0) & _DF_1_PIE or started

    def search_path(tag: int) -> tuple[str, ...]:
        text = strings[tags[tag]] if tag in tags else ""
        return tuple(text.split(":")) if text else ()

    return replace(
        elf,
        kind="program" if is_program else "library",
        soname=strings[tags[_SONAME]] if _SONAME in tags else None,
        needed=needed,
        rpath=search_path(_RPATH),
        runpath=search_path(_RUNPATH),
        version_needs=tuple(need for _, need, flags in needs if not flags & _WEAK),
        imports=imports,
        python_exports=python_exports,
        runtime_exports=tuple(name for name in RUNTIME_SYMBOLS if name in exports),
        mode_setters=tuple(mode_setters(layout, _constructors(layout, tags))),
    )


def _constructors(layout: ElfLayout, tags: Mapping[int, int]) -> list[int]:
    """The addresses of the functions that run when the file is loaded."""
    what, start, size = "the constructors", tags.get(_INIT_ARRAY), tags.get(_INIT_ARRAYSZ, 0)
    if not (layout.wide and start and size):
        return []
    count = min(size // 8, _MAX_ROWS)
    found = [row[0] for row in table(layout.at(start, what), layout.order + "Q", 0, count, what)]
    if not all(found) and _RELA in tags:  # some linkers write them only into the relocations
        length = min(tags.get(_RELASZ, 0) // 24, _MAX_RELOCATIONS) * 24
        rows = struct.iter_unpack(
            layout.order + "QQQ", layout.at(tags[_RELA], what).read(0, length, what)
        )
        found += [to for at, kind, to in rows if start <= at < start + size and kind in _RELATIVE]
    return [address for address in dict.fromkeys(found) if address and layout.maps(address)]


def _version_needs(
    layout: ElfLayout, tags: Mapping[int, int], strings: _Strings
) -> Iterator[tuple[int, VersionNeed, int]]:
    """Yield each needed symbol version, with its index in the table and its flags."""
    if _VERNEED not in tags:
        return
    what = "the version table"
    needs, offset, rows = layout.at(tags[_VERNEED], what), 0, 0
    while True:
        library, step, to_next = needs.unpack(layout.order + "4xLLL", offset, what)
        position = offset
        while step:
            position, rows = position + step, rows + 1
            flags, index, name, step = needs.unpack(layout.order + "4xHHLL", position, what)
            if rows > _MAX_ROWS:
                raise BadBinary(f"{what} has no end")
            yield index, VersionNeed(strings[library], strings[name]), flags
        if not to_next or position == offset:
            return
        offset += to_next


def _symbols(
    layout: ElfLayout, tags: Mapping[int, int], strings: _Strings, versions: Mapping[int, str]
) -> tuple[tuple[ImportedSymbol, ...], tuple[str, ...]]:
    if _SYMTAB not in tags:
        return (), ()
    what = "the table of symbols"
    row = struct.Struct(layout.order + ("LBxH16x" if layout.wide else "L8xBxH"))
    count = _symbol_count(layout, tags, row.size)
    data = layout.at(tags[_SYMTAB], what).read(0, count * row.size, what)
    indexes = layout.at(tags[_VERSYM], what).read(0, count * 2, what) if _VERSYM in tags else b""
    imports, exports = [], []
    for number, (name, info, section) in enumerate(row.iter_unpack(data)):
        if name and not section:
            index = struct.unpack_from(layout.order + "H", indexes, number * 2)[0] if indexes else 0
            version = versions.get(index & 0x7FFF, "")
            imports.append(ImportedSymbol(strings[name], version, info >> 4 == _WEAK))
        elif section and strings.data.startswith(_NOTED_EXPORTS, name):
            exports.append(strings[name])
    return tuple(imports), tuple(exports)


def _symbol_count(layout: ElfLayout, tags: Mapping[int, int], row_size: int) -> int:
    for section in layout.sections:
        if section.type == _SHT_DYNSYM:
            return section.size // row_size
    # Without sections only the hash tables tell where the symbols end.
    what, word = "the hash table", layout.order + "L"
    if _HASH in tags:
        return int(layout.at(tags[_HASH], what).unpack(word, 4, what)[0])
    if _GNU_HASH not in tags:
        return 0
    hashes = layout.at(tags[_GNU_HASH], what)
    buckets, first, filter_words = hashes.unpack(layout.order + "LLL", 0, what)
    buckets_at = 16 + filter_words * (8 if layout.wide else 4)
    last = max(table(hashes, word, buckets_at, buckets, what), default=(0,))[0]
    if last < first:
        return int(first)
    for number in range(last, last + _MAX_ROWS):
        if hashes.unpack(word, buckets_at + 4 * (buckets + number - first), what)[0] & 1:
            return number + 1
    raise BadBinary(f"{what} has no end")


def _x86_level(layout: ElfLayout) -> int:
    note = layout.segment(_PT_PROPERTY)
    if note is None or layout.machine != 62:
        return 1
    properties = layout.file.read(note.offset, min(note.size, 1024), "the property note")
    isa_needed = struct.pack("<LL", 0xC0008002, 4)
    levels = properties.partition(isa_needed)[2][:1]
    return max(int.from_bytes(levels).bit_length(), 1)
