"""The files of a dist-info folder: RECORD, entry points, and those of `Name: value` lines."""

import base64
import configparser
import csv
import hashlib
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO, NamedTuple

from manyforge.wheels.archive import CHUNK, bad_archive

# RECORD cannot hold its own hash, nor those of its signatures.
UNHASHED = ("RECORD", "RECORD.jws", "RECORD.p7s")
COMMAND_GROUPS = ("console_scripts", "gui_scripts")
_TARGET = re.compile(r"([\w.]+)\s*(?::\s*([\w.]+)\s*)?(\[.*\])?")
_FIELD = re.compile(r"[^\r\n]+(?:\r?\n[ \t][^\r\n]*)*(?:\r\n|\n|\r|\Z)")


@dataclass(frozen=True)
class Headers:
    """METADATA or WHEEL, to edit without disturbing any other line."""

    fields: tuple[str, ...]  # each with its continuation lines and its line end
    body: str

    @classmethod
    def parse(cls, data: bytes) -> "Headers":
        text = data.decode(errors="surrogateescape")
        fields, position = [], 0
        while field := _FIELD.match(text, position):
            fields.append(field[0] if field[0].endswith(("\n", "\r")) else field[0] + "\n")
            position = field.end()
        return cls(tuple(fields), text[position:])

    def __bytes__(self) -> bytes:
        return "".join((*self.fields, self.body)).encode(errors="surrogateescape")

    def all(self, name: str) -> tuple[str, ...]:
        values = (field.partition(":")[2] for field in self.fields if _is_named(field, name))
        return tuple(" ".join(value.split()) for value in values)

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def with_values(self, name: str, values: Iterable[str]) -> "Headers":
        """Replace every field of that name; the new ones stand where the first one stood."""
        named = (index for index, field in enumerate(self.fields) if _is_named(field, name))
        place = next(named, len(self.fields))
        after = (field for field in self.fields[place:] if not _is_named(field, name))
        new = (f"{name}: {value}\n" for value in values)
        return Headers((*self.fields[:place], *new, *after), self.body)


def _is_named(field: str, name: str) -> bool:
    return field.partition(":")[0].lower() == name.lower()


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


def recorded_from(stream: IO[bytes]) -> Recorded:
    stream.seek(0)
    return recorded(iter(lambda: stream.read(CHUNK), b""))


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


class EntryPoint(NamedTuple):
    group: str
    name: str
    value: str
    module: str | None  # None: the value names none
    function: str | None
    has_extras: bool


def parse_entry_points(data: bytes) -> list[EntryPoint]:
    parser = configparser.ConfigParser(delimiters=("=",), interpolation=None, strict=False)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read_string(data.decode())
    except (UnicodeDecodeError, configparser.Error) as error:
        raise bad_archive(f"entry_points.txt cannot be read: {error}") from error
    entries = []
    for group in parser.sections():
        for name, value in parser[group].items():
            found = _TARGET.fullmatch(value)
            module, function, extras = found.groups() if found else (None, None, None)
            entries.append(EntryPoint(group, name, value, module, function, bool(extras)))
    return entries
