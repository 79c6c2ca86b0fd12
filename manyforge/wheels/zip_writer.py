"""Writing zip files. Unlike zipfile, this can take a member over without recompressing it."""

import os
import struct
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

from manyforge.wheels.archive import CHUNK, reading

# Some readers take the 32-bit fields as signed.
ZIP64_LIMIT = (1 << 31) - 1
_IN_ZIP64 = 0xFFFFFFFF
_MAX_COUNT = 0xFFFF
_UTF8_NAME = 0x800
_UNIX = 3 << 8
_LOCAL = struct.Struct("<4s5H3L2H")
_CENTRAL = struct.Struct("<4s6H3L5H2L")
_WINDOW = 32 << 10

Time = tuple[int, int, int, int, int, int]


@dataclass(frozen=True)
class Stamp:
    """What a member has besides its content."""

    name: str
    time: Time
    attributes: int  # the mode is in the upper 16 bits


@dataclass(frozen=True)
class _Payload:
    method: int
    crc: int
    packed: int
    size: int


class ZipWriter:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._directory: list[bytes] = []

    def copy(self, stamp: Stamp, source: IO[bytes], entry: zipfile.ZipInfo) -> None:
        """Add a member of another zip file as it is compressed there."""
        payload = _Payload(entry.compress_type, entry.CRC, entry.compress_size, entry.file_size)
        wide = max(payload.packed, payload.size) > ZIP64_LIMIT
        self._directory.append(_central_header(stamp, payload, self._stream.tell(), wide))
        self._stream.write(_local_header(stamp, payload, wide))
        for chunk in _packed_chunks(source, entry):
            self._stream.write(chunk)

    def add(self, stamp: Stamp, content: IO[bytes]) -> None:
        size = content.seek(0, os.SEEK_END)
        content.seek(0)
        wide = size + size // 100 > ZIP64_LIMIT  # deflate can make data a little longer
        offset = self._stream.tell()
        self._stream.write(_local_header(stamp, _Payload(zipfile.ZIP_DEFLATED, 0, 0, 0), wide))
        crc = packed = 0
        for plain, deflated in _deflate(content, size):
            crc = zlib.crc32(plain, crc)
            packed += self._stream.write(deflated)
        payload = _Payload(zipfile.ZIP_DEFLATED, crc, packed, size)
        self._stream.seek(offset)
        self._stream.write(_local_header(stamp, payload, wide))
        self._stream.seek(0, os.SEEK_END)
        self._directory.append(_central_header(stamp, payload, offset, wide))

    def finish(self) -> None:
        start = self._stream.tell()
        self._stream.writelines(self._directory)
        end = self._stream.tell()
        count, size = len(self._directory), end - start
        if count >= _MAX_COUNT or max(start, size) > ZIP64_LIMIT:
            record = (b"PK\x06\x06", 44, 45, 45, 0, 0, count, count, size, start)
            self._stream.write(struct.pack("<4sQ2H2L4Q", *record))
            self._stream.write(struct.pack("<4sLQL", b"PK\x06\x07", 0, end, 1))
            count, size, start = _MAX_COUNT, _IN_ZIP64, _IN_ZIP64
        self._stream.write(
            struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, count, count, size, start, 0)
        )


def _packed_chunks(source: IO[bytes], entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with reading(entry.filename):
        source.seek(entry.header_offset)
        magic, _, flags, *_, name_size, extra_size = _LOCAL.unpack(source.read(_LOCAL.size))
        if magic != b"PK\x03\x04" or flags & 1:
            raise ValueError("it is encrypted, or its header is damaged")
        source.seek(name_size + extra_size, os.SEEK_CUR)
        left = entry.compress_size
        while left:
            chunk = source.read(min(left, CHUNK))
            if not chunk:
                raise EOFError
            left -= len(chunk)
            yield chunk


def _deflate(content: IO[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each block with its deflated form. Fixed blocks keep the bytes reproducible."""
    if size <= CHUNK:
        block = content.read()
        yield block, _deflate_block(block, b"", last=True)
        return
    workers = min(os.cpu_count() or 1, 16)
    pending: deque[tuple[bytes, Future[bytes]]] = deque()
    window = b""
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, size, CHUNK):
            block, last = content.read(CHUNK), start + CHUNK >= size
            pending.append((block, pool.submit(_deflate_block, block, window, last=last)))
            window = block[-_WINDOW:]
            while len(pending) > (0 if last else 2 * workers):
                plain, deflated = pending.popleft()
                yield plain, deflated.result()


def _deflate_block(block: bytes, window: bytes, *, last: bool) -> bytes:
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=window)
    return deflater.compress(block) + deflater.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)


def _common_fields(stamp: Stamp, payload: _Payload, wide: bool) -> tuple[int, ...]:
    year, month, day, hour, minute, second = stamp.time
    return (
        45 if wide else 20,
        0 if stamp.name.isascii() else _UTF8_NAME,
        payload.method,
        hour << 11 | minute << 5 | second // 2,
        (year - 1980) << 9 | month << 5 | day,
        payload.crc,
        _IN_ZIP64 if wide else payload.packed,
        _IN_ZIP64 if wide else payload.size,
    )


def _local_header(stamp: Stamp, payload: _Payload, wide: bool) -> bytes:
    name = stamp.name.encode()
    extra = _zip64_field([payload.size, payload.packed] if wide else [])
    fields = _common_fields(stamp, payload, wide)
    return _LOCAL.pack(b"PK\x03\x04", *fields, len(name), len(extra)) + name + extra


def _central_header(stamp: Stamp, payload: _Payload, offset: int, wide: bool) -> bytes:
    name = stamp.name.encode()
    far = offset > ZIP64_LIMIT
    sizes = [payload.size, payload.packed] if wide or far else []
    extra = _zip64_field([*sizes, offset] if far else sizes)
    fields = _common_fields(stamp, payload, wide or far)
    place = (len(name), len(extra), 0, 0, 0, stamp.attributes, _IN_ZIP64 if far else offset)
    return _CENTRAL.pack(b"PK\x01\x02", _UNIX | fields[0], *fields, *place) + name + extra


def _zip64_field(values: list[int]) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values) if values else b""
