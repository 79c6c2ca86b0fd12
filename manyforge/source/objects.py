"""A pack of git objects. `git pack-objects` gives other bytes from each clone; this does not."""

import hashlib
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import IO

from manyforge.source.git import Git

_KINDS = {b"commit": 1, b"tree": 2, b"blob": 3, b"tag": 4}
_CHUNK = 1 << 20


def empty_object(git: Git, kind: str) -> str:
    return hashlib.new(git.object_format, f"{kind} 0\0".encode()).hexdigest()


def write_pack(git: Git, objects: Iterable[str], scratch: Path) -> tuple[Path, dict[str, int]]:
    """Write a pack and its index. Return the pack, and the size of each object in it."""
    empty = {empty_object(git, kind): kind for kind in ("blob", "tree")}
    path = Path(mkdtemp(dir=scratch)) / "new.pack"
    with path.open("w+b") as pack:
        pack.write(bytes(12))
        for kind in empty.values():
            pack.write(_header(kind.encode(), 0) + zlib.compress(b""))
        sizes = dict.fromkeys(empty, 0) | _copy(git, sorted(set(objects) - set(empty)), pack)
        pack.seek(0)
        pack.write(struct.pack(">4sII", b"PACK", 2, len(sizes)))
        pack.seek(0)
        checksum = hashlib.file_digest(pack, git.object_format)
        pack.write(checksum.digest())
    path = path.rename(path.with_name(f"pack-{checksum.hexdigest()}.pack"))
    git.run("index-pack", "--index-version=2", str(path))
    return path, sizes


def _copy(git: Git, objects: list[str], pack: IO[bytes]) -> dict[str, int]:
    sizes = {}
    with TemporaryFile() as wanted:
        wanted.write("".join(f"{name}\n" for name in objects).encode())
        wanted.seek(0)
        with git.start("cat-file", "--batch", "--buffer", stdin=wanted) as process:
            assert process.stdout and process.stderr
            while line := process.stdout.readline():
                name, kind, *size = line.split()
                if size:  # else a sparse, partial clone lacks it
                    sizes[name.decode()] = int(size[0])
                    pack.write(_header(kind, int(size[0])))
                    _compress(process.stdout, int(size[0]), pack)
                    process.stdout.read(1)
            complaint = process.stderr.read()
    if process.returncode:
        raise git.error("cat-file", complaint)
    return sizes


def _compress(source: IO[bytes], size: int, pack: IO[bytes]) -> None:
    compressor = zlib.compressobj(1)
    while size and (chunk := source.read(min(size, _CHUNK))):
        pack.write(compressor.compress(chunk))
        size -= len(chunk)
    pack.write(compressor.flush())


def _header(kind: bytes, size: int) -> bytes:
    header = bytearray([_KINDS[kind] << 4 | size & 0x0F])
    size >>= 4
    while size:
        header[-1] |= 0x80
        header.append(size & 0x7F)
        size >>= 7
    return bytes(header)
