"""Digests of content."""

import hashlib
import json
import os
import time
from contextlib import suppress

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


def program_digest(path: str, cache: str) -> str | None:
    """As `file_digest`, remembered for as long as the inode's change time stays.

    No program can set that time, so an edit that keeps size and modification time is noticed.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    name = digest_of(os.path.realpath(path), stamp)
    memo = f"{cache}/programs/{name}"
    with suppress(OSError, ValueError):
        digest, seal = os.readlink(memo).split()
        if seal == digest_of(name, digest):
            return digest
    settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
    if (fresh := file_digest(path)) and settled:
        with suppress(OSError):
            os.makedirs(os.path.dirname(memo), exist_ok=True)
            os.symlink(f"{fresh} {digest_of(name, fresh)}", memo)  # appears whole or not at all
    return fresh
