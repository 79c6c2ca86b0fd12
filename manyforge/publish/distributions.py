"""What an index needs to know of a wheel or an sdist: its name's parts, and its metadata."""

import hashlib
import re
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.metadata import parse_email
from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from manyforge.wheels.archive import bad_archive, open_zip, read_small, reading

_MAX_PKG_INFO = 16_000_000


@dataclass(frozen=True)
class FileName:
    """Equal for two names that an installer takes for the same file."""

    project: str
    version: Version
    build: BuildTag = ()
    tags: frozenset[Tag] = frozenset()  # none: an sdist


@dataclass(frozen=True)
class Metadata:
    requires_python: str | None = None
    text: bytes | None = None  # to serve beside a wheel; an sdist's may change when it is built

    @property
    def sha256(self) -> str | None:
        return None if self.text is None else hashlib.sha256(self.text).hexdigest()


@cache
def parse_name(file: str) -> FileName | None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+!-]*\.(whl|tar\.gz)", file, re.ASCII):
        return None
    try:
        if file.endswith(".whl"):
            return FileName(*parse_wheel_filename(file))
        return FileName(*parse_sdist_filename(file))
    except ValueError:
        return None


def read_metadata(path: Path) -> Metadata:
    """Raise BadArchive if the archive is broken or holds none."""
    is_wheel = path.name.endswith(".whl")
    text = _wheel_metadata(path) if is_wheel else _sdist_metadata(path)
    return Metadata(parse_email(text)[0].get("requires_python"), text if is_wheel else None)


def _wheel_metadata(path: Path) -> bytes:
    with open_zip(path) as archive:
        names = [n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)]
        if len(names) != 1:
            raise bad_archive(f"{path.name} has {len(names)} METADATA files")
        return read_small(archive, archive.getinfo(names[0]))


def _sdist_metadata(path: Path) -> bytes:
    with reading(path.name), tarfile.open(path, "r:gz") as archive:
        for member in archive:
            is_metadata = member.isfile() and re.fullmatch(r"(\./)?[^/]+/PKG-INFO", member.name)
            if is_metadata and (stream := archive.extractfile(member)):
                return stream.read(_MAX_PKG_INFO)
    raise bad_archive(f"{path.name} has no PKG-INFO")


def largest_members(path: Path, count: int = 3) -> list[tuple[str, int]]:
    if path.name.endswith(".whl"):
        with open_zip(path) as wheel:
            sizes = [(member.filename, member.compress_size) for member in wheel.infolist()]
    else:
        with reading(path.name), tarfile.open(path, "r:gz") as sdist:
            sizes = [(member.name, member.size) for member in sdist]
    return sorted(sizes, key=lambda pair: -pair[1])[:count]
