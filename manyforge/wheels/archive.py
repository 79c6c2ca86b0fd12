"""Reading archives that may be damaged or huge: streamed, and within limits."""

import lzma
import os
import stat
import struct
import tarfile
import tempfile
import time
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from manyforge.errors import UsageError

MAX_MEMBERS = 1_000_000
MAX_UNPACKED = 64_000_000_000
CHUNK = 1 << 20
_SPOOLED_IN_MEMORY = 16 << 20
_MAX_TEXT = 200_000_000  # a RECORD of MAX_MEMBERS lines fits
_ZIP64_ENDING = struct.Struct("<4s28xQ16x4s16x")
_LONGEST_ENDING = _ZIP64_ENDING.size + 22 + 0xFFFF  # with the usual end record and a comment
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip file's member
_LONGEST_LINK = 4096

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

Kind = Literal["file", "folder", "symbolic link", "hard link", "special file"]


class BadArchive(UsageError):
    """An archive cannot be read, or is not what its name says."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A member of a tar or zip file."""

    name: str
    kind: Kind
    size: int
    is_executable: bool
    time: float
    target: str = ""  # of a link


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
    """Read the count from a ZIP64 end record, else 0. zipfile is slow to list a million."""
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
        # Members that share their data could make a small file unpack for hours.
        if sum(entry.compress_size for entry in entries) > path.stat().st_size:
            raise bad_archive(f"the members of {path.name} overlap, or are longer than the file")
        yield archive


def files_of(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [entry for entry in archive.infolist() if not entry.filename.endswith("/")]


def chunks_of(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's content. The first chunk is short, for readers of the magic number."""
    with reading(entry.filename):
        # Other methods are unpacked without a bound on memory, and indexes refuse them.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"its compression method, {entry.compress_type}, is not deflate")
        if entry.flag_bits & _ENCRYPTED:
            raise ValueError("it needs a password")
        with archive.open(entry) as stream:
            yield from pieces(stream, entry.file_size)


def portable_name(entry: zipfile.ZipInfo) -> str:
    """Undo Windows tools' backslashes, and Unix tools' unflagged UTF-8."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def is_zip(path: Path) -> bool:
    with path.open("rb") as stream:
        return path.suffix.lower() in (".whl", ".zip") or stream.read(4) == b"PK\3\4"


def members_of(path: Path) -> Iterator[tuple[Entry, Iterator[bytes]]]:
    """Yield each member and its content, to be read in order. Checksums fail at the end."""
    return _zip_members(path) if is_zip(path) else _tar_members(path)


def _zip_members(path: Path) -> Iterator[tuple[Entry, Iterator[bytes]]]:
    with open_zip(path) as opened:
        for member in opened.infolist():
            name, mode = portable_name(member), member.external_attr >> 16
            is_link = stat.S_ISLNK(mode) and member.file_size <= _LONGEST_LINK
            entry = Entry(
                name=name,
                kind="folder" if name.endswith("/") else "symbolic link" if is_link else "file",
                size=member.file_size,
                is_executable=bool(mode & 0o111),
                time=time.mktime((*member.date_time, 0, 0, -1)),
                target=os.fsdecode(read_small(opened, member)) if is_link else "",
            )
            yield entry, chunks_of(opened, member)


def _tar_members(path: Path) -> Iterator[tuple[Entry, Iterator[bytes]]]:
    with path.open("rb") as stream, reading(path.name):
        if not tarfile.is_tarfile(stream):
            raise bad_archive(f"{path.name} is not a wheel, a .zip or a tar file that can be read")
        with tarfile.open(fileobj=stream) as opened:
            position, unpacked = -1, 0
            for count, member in enumerate(opened, start=1):
                if member.offset <= position or member.size < 0:
                    raise ValueError("a member's size is negative")
                position, unpacked = member.offset, unpacked + member.size
                require_limits(path.name, count, unpacked)
                yield _tar_entry(member), _tar_chunks(opened, member)
            # tarfile takes a damaged or missing header for the end; a true end is all zeros.
            rest = iter(lambda: opened.fileobj.read(CHUNK), b"")
            if {bool(chunk.strip(b"\0")) for chunk in rest} != {False}:
                raise ValueError("it is cut off, or a header is damaged")


def _tar_entry(member: tarfile.TarInfo) -> Entry:
    kinds: dict[Kind, bool] = {
        "file": member.isfile(),
        "folder": member.isdir(),
        "symbolic link": member.issym(),
        "hard link": member.islnk(),
    }
    return Entry(
        name=member.name,
        kind=next((kind for kind, is_it in kinds.items() if is_it), "special file"),
        size=member.size,
        is_executable=bool(member.mode & 0o111),
        time=member.mtime,
        target=member.linkname,
    )


def _tar_chunks(opened: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    with reading(member.name):
        if member.isfile() and (stream := opened.extractfile(member)):
            yield from pieces(stream, member.size)


def require_whole(path: Path) -> list[Entry]:
    """Read all of it, which verifies its checksums, and return its members."""
    entries = []
    for entry, chunks in members_of(path):
        entries.append(entry)
        deque(chunks, maxlen=0)
    return entries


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
