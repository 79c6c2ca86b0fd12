"""The targets of AMD's and Intel's device code, as clang and its relatives embed it."""

import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import zstandard

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.model.gpu_target import INTEL_GPUS, SPIR_V

BUNDLE, COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_COMPRESSED_HEADERS = {1: "<8xL8x", 2: "<12xL8x", 3: "<16xQ8x"}  # each gives the plain size
_AMD_TARGET = re.compile(rb"amdhsa--(gfx[\w-]+|amdgcnspirv)")
_INTEL_NOTE = re.compile(rb"\x08\0\0\0\x04\0\0\0\x06\0\0\0IntelGT\0(.{4})", re.DOTALL)
_SPIR_V_START = b"\x03\x02\x23\x07"
_LONGEST_HEADER = 1 << 16
_STEP = 2048  # so little of a compressed stream unpacks to 64 MB at most
_MOST_UNPACKED = 32 << 30


class _Unpacking:
    """One compressed stream, in pieces. Afterwards `end` is where it ended."""

    def __init__(self, file: BoundedReader, start: int) -> None:
        self._file, self.end = file, start

    def __iter__(self) -> Iterator[bytes]:
        is_zstd = _at(self._file, self.end, 4) == _ZSTD_FRAME
        codec = zstandard.ZstdDecompressor().decompressobj() if is_zstd else zlib.decompressobj()
        size = 0
        while not codec.eof:
            packed = _at(self._file, self.end, _STEP)
            if not packed or size > _MOST_UNPACKED:
                raise BadBinary("its compressed code has no end")
            try:
                piece = codec.decompress(packed)
            except (zlib.error, zstandard.ZstdError) as error:
                raise BadBinary(f"its compressed code is damaged ({error})") from error
            self.end += len(packed) - len(codec.unused_data)
            size += len(piece)
            yield piece


def _at(file: BoundedReader, offset: int, most: int) -> bytes:
    return file.read(offset, min(most, file.size - offset), "its device code")


def _pieces(file: BoundedReader, start: int = 0) -> Iterator[bytes]:
    return (_at(file, offset, 1 << 20) for offset in range(start, file.size, 1 << 20))


def _matches(pattern: re.Pattern[bytes], pieces: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for piece in pieces:
        text = rest + piece
        # One that touches the end may go on in the next piece.
        yield from (found[1] for found in pattern.finditer(text) if found.end() < len(text))
        rest = text[-64:]
    yield from pattern.findall(rest)


def amd_targets(section: BoundedReader) -> set[str]:
    """Of one bundle after another, each of which is one source file for several GPUs."""
    targets: set[str] = set()
    offset = section.skip_zeros(0)
    while offset < section.size:
        if _at(section, offset, 4) == COMPRESSED_BUNDLE:
            header, size, offset = _unpack_bundle(section, offset)
            targets |= _entries(header, size)[0]
        else:
            found, length = _entries(_at(section, offset, _LONGEST_HEADER), section.size - offset)
            targets, offset = targets | found, offset + length
        offset = section.skip_zeros(offset)
    return targets


def _unpack_bundle(section: BoundedReader, offset: int) -> tuple[bytes, int, int]:
    """The start and the size of the plain bundle, and where the compressed one ends."""
    (version,) = section.unpack("<4xH", offset, "a bundle")
    if version not in _COMPRESSED_HEADERS:
        raise BadBinary(f"a bundle has the unknown version {version}")
    (stated,) = section.unpack(_COMPRESSED_HEADERS[version], offset, "a bundle")
    stream = _Unpacking(section, offset + struct.calcsize(_COMPRESSED_HEADERS[version]))
    header, size = b"", 0
    for piece in stream:
        header += piece[: _LONGEST_HEADER - len(header)]
        size += len(piece)
    if size != stated:
        raise BadBinary(f"a bundle unpacks to {size} bytes, not {stated}")
    return header, size, stream.end


def _entries(header: bytes, room: int) -> tuple[set[str], int]:
    """A bundle's targets and its length."""
    if not header.startswith(BUNDLE):
        raise BadBinary("something that is no bundle lies among its device code")
    targets, position, length = set(), len(BUNDLE) + 8, 0
    with suppress(struct.error, OverflowError):
        for _ in range(struct.unpack_from("<Q", header, len(BUNDLE))[0]):
            start, size, name_size = struct.unpack_from("<QQQ", header, position)
            name = header[position + 24 : position + 24 + name_size]
            position, length = position + 24 + name_size, max(length, start + size)
            if size and (found := _AMD_TARGET.search(name)):
                targets.add(found[1].decode())
        if max(length, position) <= room:
            return targets, max(length, position)
    raise BadBinary("a bundle is cut off")


def amd_target_of_code_object(file: BoundedReader) -> set[str]:
    """Its metadata names it."""
    return {name.decode() for name in _matches(_AMD_TARGET, [_at(file, 0, 1 << 22)])}


def intel_targets(section: BoundedReader) -> set[str]:
    """Of SYCL's images, which lie one after another: machine code or SPIR-V, packed or not."""
    targets: set[str] = set()
    offset = section.skip_zeros(0)
    while offset < section.size:
        if _at(section, offset, 4) == _ZSTD_FRAME:
            image = _Unpacking(section, offset)
            targets |= _of_intel_image(filter(None, image))
            offset = section.skip_zeros(image.end)
        else:  # nothing tells where a plain one ends
            return targets | _of_intel_image(_pieces(section, offset))
    return targets


def _of_intel_image(pieces: Iterator[bytes]) -> set[str]:
    first = next(pieces, b"")
    targets = {SPIR_V} if first.startswith(_SPIR_V_START) else set()
    for note in _matches(_INTEL_NOTE, chain([first], pieces)):
        packed = int.from_bytes(note, "little")
        version = (packed >> 22, packed >> 14 & 0xFF)
        targets.add(INTEL_GPUS.get(version, "intel-{}.{}".format(*version)))
    return targets
