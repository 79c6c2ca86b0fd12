"""A wheel's file name."""

import re
from dataclasses import dataclass
from itertools import product

from packaging.version import Version

from manyforge.errors import UsageError
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.labels import parse_version

_TAG = r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*"
_FILE_NAME = re.compile(
    r"(?P<name>[A-Za-z0-9][A-Za-z0-9_.]*)-(?P<version>[^-\s]+)(?:-(?P<build>[0-9][\w.]*))?"
    rf"-(?P<pythons>{_TAG})-(?P<abis>{_TAG})-(?P<platforms>{_TAG})\.whl"
)


@dataclass(frozen=True, kw_only=True)
class WheelName:
    name: str
    version: str
    build: str = ""
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]

    def __str__(self) -> str:
        tags = (".".join(part) for part in (self.pythons, self.abis, self.platforms))
        return "-".join(filter(None, (self.stem, self.build, *tags))) + ".whl"

    @property
    def stem(self) -> str:
        """What the dist-info and data folders are called."""
        return f"{self.name}-{self.version}"

    @property
    def label(self) -> str:
        return Version(self.version).local or ""

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple("-".join(tag) for tag in product(self.pythons, self.abis, self.platforms))


def parse_wheel_name(file: str) -> WheelName:
    found = _FILE_NAME.fullmatch(file)
    if not found or parse_version(found["version"]) is None:
        raise BadArchive(
            f'"{file}" is not the name of a wheel',
            next_step="name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl, with a PEP 440 version",
        )
    return WheelName(
        name=found["name"],
        version=found["version"],
        build=found["build"] or "",
        pythons=parse_tags(found["pythons"]),
        abis=parse_tags(found["abis"]),
        platforms=parse_tags(found["platforms"]),
    )


def parse_tags(text: str) -> tuple[str, ...]:
    """`py2.py3` -> its parts."""
    if not re.fullmatch(_TAG, text):
        raise UsageError(
            f'"{text}" is not a tag',
            next_step="use letters, digits and _, and join several tags by dots",
        )
    return tuple(dict.fromkeys(text.lower().split(".")))
