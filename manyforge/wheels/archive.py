"""Reading archives that may be damaged or huge: streamed, within limits, never unpacked."""

import lzma
import os
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from manyforge.errors import UsageError

MAX_MEMBERS = 1_000_000
MAX_UNPACKED = 64_000_000_000
CHUNK = 1 << 20
_SPOOLED_IN_MEMORY = 16 << 20
_MAX_TEXT = 200_000_000  # a RECORD of MAX_MEMBERS lines fits
_ZIP64_ENDING = struct.Struct("<4s28xQ16x4s16x")
_LONGEST_ENDING = _ZIP64_ENDING.size + 22 + 0xFFFF  # with the usual end record and a comment

# All that zipfile, tarfile and their codecs raise on damaged input.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    IndexError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
)


class BadArchive(UsageError):
    """An archive cannot be read, or is not what its name says."""


def bad_archive(cause: str) -> BadArchive:
    return BadArchive(cause, next_step="build or download the file again")


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise bad_archive(f"{what} cannot be read: {str(error) or 'it ends early'}") from error


def require_limits(name: str, members: int, unpacked: int) -> None:
    next_step = "split its content over several archives"
    if members > MAX_MEMBERS:
        raise BadArchive(f"{name} has more than {MAX_MEMBERS:,} members", next_step=next_step)
    if unpacked > MAX_UNPACKED:
        limit = MAX_UNPACKED // 10**9
        raise BadArchive(f"{name} unpacks to more than {limit} GB", next_step=next_step)


def is_unsafe(member: str) -> bool:
    """Whether unpacking a member of that name could write outside the target folder."""
    return not member or member.startswith("/") or ".." in member.replace("\\", "/").split("/")


def _declared_members(stream: IO[bytes]) -> int:
    """From a ZIP64 end record, else 0. zipfile would take seconds to list a million members."""
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _LONGEST_ENDING))
    before_end = stream.read().rpartition(b"PK\5\6")[0][-_ZIP64_ENDING.size :]
    record, members, locator = _ZIP64_ENDING.unpack(before_end.rjust(_ZIP64_ENDING.size))
    return int(members) if (record, locator) == (b"PK\6\6", b"PK\6\7") else 0


@contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as stream:
        with reading(path.name):
            require_limits(path.name, _declared_members(stream), 0)
            archive = zipfile.ZipFile(stream)
        entries = archive.infolist()
        require_limits(path.name, len(entries), sum(entry.file_size for entry in entries))
        yield archive


def files_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [entry for entry in archive.infolist() if not entry.filename.endswith("/")]


def chunks_of(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """A member's content, in pieces. The first is short, for those who only look at the magic."""
    with reading(entry.filename):
        # Other methods are unpacked without a bound on memory, and indexes refuse them.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its compression method, {entry.compress_type}, is not deflate")
        with archive.open(entry) as stream:
            yield from pieces(stream, entry.file_size)


def pieces(stream: IO[bytes], size: int) -> Iterator[bytes]:
    chunk = stream.read(4096)
    while chunk:
        yield chunk
        size -= len(chunk)
        chunk = stream.read(CHUNK)
    if size:
        raise EOFError


def read_small(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.file_size > _MAX_TEXT:
        raise bad_archive(f"{entry.filename} is too large for metadata: {entry.file_size:,} bytes")
    return b"".join(chunks_of(archive, entry))


@contextmanager
def spooled(chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """The content as a stream to seek in: in memory if small, else in a file without a name."""
    with tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as spool:
        for chunk in chunks:
            spool.write(chunk)
        yield spool
