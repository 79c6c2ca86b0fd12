"""What an index needs to know of what is in a wheel or an sdist."""

import hashlib
import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email

from manyforge.wheels.archive import bad_archive, open_zip, reading
from manyforge.wheels.wheel import open_wheel

_MAX_PKG_INFO = 16_000_000


@dataclass(frozen=True)
class Metadata:
    requires_python: str | None = None
    text: bytes | None = None  # to serve beside a wheel; an sdist's may change when it is built

    @property
    def sha256(self) -> str | None:
        return None if self.text is None else hashlib.sha256(self.text).hexdigest()


def read_metadata(path: Path) -> Metadata:
    """Raise BadArchive if the archive is broken or holds none."""
    is_wheel = path.name.endswith(".whl")
    text = _wheel_metadata(path) if is_wheel else _sdist_metadata(path)
    return Metadata(parse_email(text)[0].get("requires_python"), text if is_wheel else None)


def _wheel_metadata(path: Path) -> bytes:
    with open_wheel(path) as wheel:
        return wheel.read("METADATA")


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
