"""Tar streams to and from the daemon, in constant memory."""

import shutil
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from manyforge.files import ChunkReader

CHUNK = 1 << 20
# Not 1970: a wheel cannot hold a time before 1980.
_MODIFIED = 946_684_800


def _header(name: str, size: int, kind: bytes = tarfile.REGTYPE) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.type, member.mtime = size, kind, _MODIFIED
    member.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    return member.tobuf()


def tar_of(files: Mapping[str, Path | bytes], folders: Iterable[str] = ()) -> Iterator[bytes]:
    for folder in folders:
        yield _header(folder, 0, tarfile.DIRTYPE)
    for name, source in files.items():
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
        padding = bytes(-size % tarfile.BLOCKSIZE)
        if isinstance(source, bytes):
            yield _header(name, size) + source + padding
            continue
        yield _header(name, size)
        with source.open("rb") as stream:
            yield from iter(lambda: stream.read(CHUNK), b"")
        if padding:  # an empty chunk would end the HTTP body
            yield padding
    yield bytes(2 * tarfile.BLOCKSIZE)


def copy_only_file(chunks: Iterable[bytes], target: IO[bytes]) -> bool:
    """Copy the first member's bytes, if it is a regular file. Its name and links go unused."""
    with tarfile.open(fileobj=ChunkReader(chunks), mode="r|", bufsize=CHUNK) as archive:
        member = archive.next()
        content = archive.extractfile(member) if member and member.isreg() else None
        if content is not None:
            shutil.copyfileobj(content, target, CHUNK)
        return content is not None
