"""Digests of content."""

import hashlib
import json
import os
import time
from contextlib import suppress

from manyforge.compilers.locks import holding

# A file that changed this recently could change again within one tick of its clock.
_SETTLED_NANOSECONDS = 2_000_000_000


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of(*parts: object) -> str:
    return digest_bytes(json.dumps(parts).encode())


def read_bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as stream:
        return stream.readall()


def file_digest(path: str) -> str | None:
    try:
        return digest_bytes(read_bytes(path))
    except OSError:
        return None


def stamp_of(path: str) -> str | None:
    """What any write to the file, or another file in its place, would change.

    It holds the inode's change time. No program can set that, so an edit that keeps size and
    modification time is noticed. A file that is missing or has only just changed has no stamp.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    if time.time_ns() - status.st_ctime_ns <= _SETTLED_NANOSECONDS:
        return None
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _remembered(memo: str) -> str | None:
    with suppress(OSError, ValueError):
        digest, seal = os.readlink(memo).split()
        if seal == digest_of(os.path.basename(memo), digest):
            return digest
    return None


def program_digest(path: str, cache: str) -> str | None:
    """As `file_digest`, remembered for as long as the file's stamp stays."""
    if (stamp := stamp_of(path)) is None:
        return file_digest(path)
    name = digest_of(os.path.realpath(path), stamp)
    if digest := _remembered(memo := f"{cache}/programs/{name}"):
        return digest
    # A cold build's first compiles all ask at once, and cicc has 80 MB.
    with suppress(OSError), holding(f"{cache}/making/{name}"):
        if not (digest := _remembered(memo)) and (digest := file_digest(path)):
            os.makedirs(os.path.dirname(memo), exist_ok=True)
            os.symlink(f"{digest} {digest_of(name, digest)}", memo)  # appears whole or not at all
    return digest or file_digest(path)
