"""RECORD: a wheel's list of its files, with their hashes and sizes."""

import base64
import csv
import hashlib
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from manyforge.wheels.archive import bad_archive

# RECORD cannot hold its own hash, nor those of its signatures.
UNHASHED = ("RECORD", "RECORD.jws", "RECORD.p7s")


@dataclass(frozen=True)
class Recorded:
    hash: str  # "sha256=<digest>"
    size: str


def hash_text(algorithm: str, digest: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def recorded(chunks: Iterable[bytes]) -> Recorded:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return Recorded(hash_text("sha256", digest.digest()), str(size))


def parse_record(data: bytes) -> dict[str, Recorded]:
    try:
        rows = [row for row in csv.reader(io.StringIO(data.decode(), newline="")) if row]
    except (UnicodeDecodeError, csv.Error) as error:
        raise bad_archive(f"RECORD cannot be read: {error}") from error
    if odd := next((row for row in rows if len(row) != 3), None):
        raise bad_archive(f'RECORD has a line without a path, a hash and a size: "{",".join(odd)}"')
    return {path: Recorded(hash, size) for path, hash, size in rows if not path.endswith("/")}


def format_record(rows: Mapping[str, Recorded], own_path: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows((path, row.hash, row.size) for path, row in rows.items())
    writer.writerow((own_path, "", ""))
    return text.getvalue().encode()
