"""The binaries of Windows and macOS: PE through pefile, and Mach-O through macholib."""

import mmap
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import pefile  # type: ignore[import-untyped]
from macholib import mach_o  # type: ignore[import-untyped]
from macholib.MachO import MachO  # type: ignore[import-untyped]

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.foreign import ForeignBinary, Kind

PE_START = re.compile(rb"MZ.{62,1024}?PE\0\0", re.DOTALL)
# A Java class starts as a fat file does, but then has a larger number.
MACH_O_START = re.compile(rb"[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba[\xbe\xbf]\0\0\0[\x01-\x10]")

# Under their names in platform tags.
_PE_PROCESSORS = {0x14C: "x86", 0x8664: "amd64", 0xAA64: "arm64"}
_MACH_O_PROCESSORS = {7: "i386", 18: "ppc", 0x1000007: "x86_64", 0x100000C: "arm64"}
_MACH_O_KINDS: Mapping[int, Kind] = {2: "program", 6: "library", 8: "library"}
_MACOS = 1  # among Apple's systems
_IN_MEMORY = 16 << 20


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except BadBinary:
        raise
    except Exception as error:  # on a damaged file, both libraries raise whatever they run into
        raise BadBinary(f"its headers are damaged ({str(error)[:100]})") from error


@contextmanager
def _content(file: BoundedReader) -> Iterator[bytes | mmap.mmap]:
    if file.size <= _IN_MEMORY:
        yield file.head(file.size)
        return
    file.stream.flush()
    with mmap.mmap(file.stream.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        yield mapped


def read_pe(file: BoundedReader) -> tuple[ForeignBinary, list[tuple[str, BoundedReader]]]:
    """With its sections, whose names the format cuts to eight letters."""
    with _content(file) as content, _parsing():
        pe = pefile.PE(data=content, fast_load=True)
        if len(pe.sections) != pe.FILE_HEADER.NumberOfSections:
            raise BadBinary("its table of sections is damaged")
        sections = []
        for section in pe.sections:
            stored = file.part(section.PointerToRawData, section.SizeOfRawData, "a section")
            used = stored.part(0, min(section.Misc_VirtualSize, stored.size), "a section")
            sections.append((section.Name.rstrip(b"\0").decode(errors="replace"), used))
        # Libraries that are loaded late are optional, and in another table.
        pe.parse_data_directories([pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]])
        imports = getattr(pe, "DIRECTORY_ENTRY_IMPORT", ())
        needed = tuple(entry.dll.decode(errors="replace") for entry in imports)
        machine, is_dll = pe.FILE_HEADER.Machine, pe.FILE_HEADER.IMAGE_FILE_DLL
        has_code = pe.OPTIONAL_HEADER.SizeOfCode and needed != ("mscoree.dll",)
    binary = ForeignBinary(
        system="Windows",
        kind="library" if is_dll else "program",
        processors=(_PE_PROCESSORS.get(machine, f"machine {machine:#x}"),) if has_code else (),
        needed=needed,
    )
    return binary, sections


class _OpenMachO(MachO):  # type: ignore[misc]
    """macholib's own class takes only a file's name."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.filename, self.allow_unknown_load_commands = "", True
        self.headers: list[Any] = []
        stream.seek(0)
        self.load(stream)


def read_mach_o(file: BoundedReader) -> ForeignBinary:
    needed, least = [], {}
    with _parsing():
        slices = _OpenMachO(file.stream).headers
        processors = [_processor(header.header.cputype) for header in slices]
        for processor, header in zip(processors, slices, strict=True):
            for head, command, data in header.commands:
                if head.cmd in (mach_o.LC_SEGMENT, mach_o.LC_SEGMENT_64):
                    file.part(header.offset + command.fileoff, command.filesize, "a segment")
                elif head.cmd in (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB):
                    needed.append(data.partition(b"\0")[0].decode(errors="replace"))
                elif head.cmd == mach_o.LC_VERSION_MIN_MACOSX:
                    least[processor] = _version(command.version)
                elif head.cmd == mach_o.LC_BUILD_VERSION and command.platform == _MACOS:
                    least[processor] = _version(command.minos)
        kind = _MACH_O_KINDS.get(slices[0].header.filetype, "object")
    return ForeignBinary(
        system="macOS",
        kind=kind,
        processors=tuple(processors),
        needed=tuple(dict.fromkeys(needed)),
        least_macos=least,
    )


def _processor(number: int) -> str:
    return _MACH_O_PROCESSORS.get(number, f"machine {number:#x}")


def _version(packed: int) -> tuple[int, int]:
    return packed >> 16, packed >> 8 & 0xFF
