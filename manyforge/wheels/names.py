"""Versions with their labels, and the file names of wheels and sdists."""

import re
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from manyforge.errors import UsageError
from manyforge.wheels.archive import BadArchive

_TAG = re.compile(r"\w+(\.\w+)*", re.ASCII)
# `packaging` lets any character into a tag.
_FILE_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]*\.(whl|tar\.gz)", re.ASCII)
# A build tag starts with a digit, and a Python tag does not.
_VARIANT_NAME = re.compile(r"([^-]+-[^-]+(?:-\d[^-]*)?-[^\d-][^-]*-[^-]+-[^-]+)-([0-9a-z._]+)\.whl")


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None


def labelled(version: str, label: str) -> str:
    """The normalised version with `label` in it once, after any label that it has."""
    parsed = Version(version)
    if not label:
        return str(parsed)
    wanted = parse_version("0+" + label.removeprefix("+"))
    if wanted is None:
        raise UsageError(
            f'"{label}" is not a local version label',
            next_step='use letters and digits, in parts joined by dots, such as "pt25.cu124"',
        )
    if f".{wanted.local}." in f".{parsed.local or ''}.":
        return str(parsed)
    return f"{parsed}{'.' if parsed.local else '+'}{wanted.local}"


@dataclass(frozen=True, kw_only=True)
class WheelName:
    """The parts of a wheel's file name, as they are written."""

    name: str
    version: str
    build: str = ""
    pythons: tuple[str, ...]
    abis: tuple[str, ...]
    platforms: tuple[str, ...]
    variant: str = ""

    def __str__(self) -> str:
        tags = (".".join(part) for part in (self.pythons, self.abis, self.platforms))
        return "-".join(filter(None, (self.stem, self.build, *tags, self.variant))) + ".whl"

    @property
    def stem(self) -> str:
        """What the dist-info and data folders are called."""
        return f"{self.name}-{self.version}"

    def is_of(self, other: "WheelName") -> bool:
        """Whether both belong to one project, and so are never installed together."""
        return canonicalize_name(self.name) == canonicalize_name(other.name)

    @property
    def label(self) -> str:
        return Version(self.version).local or ""

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple("-".join(tag) for tag in product(self.pythons, self.abis, self.platforms))


@dataclass(frozen=True)
class FileName:
    """Equal for two names that an installer takes for the same file."""

    project: str
    version: Version
    build: BuildTag = ()
    tags: frozenset[Tag] = frozenset()  # none: an sdist
    variant: str = ""


def split_variant(file: str) -> tuple[str, str]:
    """The name of the ordinary wheel, and the variant's label if there is one."""
    found = _VARIANT_NAME.fullmatch(file)
    return (f"{found[1]}.whl", found[2]) if found else (file, "")


@cache
def parse_name(file: str) -> FileName | None:
    parse = parse_wheel_filename if file.endswith(".whl") else parse_sdist_filename
    ordinary, variant = split_variant(file)
    try:
        return (
            replace(FileName(*parse(ordinary)), variant=variant)
            if _FILE_NAME.fullmatch(file)
            else None
        )
    except ValueError:
        return None


def parse_wheel_name(file: str) -> WheelName:
    ordinary, variant = split_variant(file)
    parts = ordinary.removesuffix(".whl").split("-")
    if not (file.endswith(".whl") and parse_name(file) and all(map(_TAG.fullmatch, parts[-3:]))):
        raise BadArchive(
            f'"{file}" is not the name of a wheel',
            next_step="name it NAME-VERSION-PYTHON-ABI-PLATFORM.whl, with a PEP 440 version",
        )
    name, version, *build = parts[:-3]
    pythons, abis, platforms = map(parse_tags, parts[-3:])
    return WheelName(
        name=name,
        version=version,
        build="".join(build),
        pythons=pythons,
        abis=abis,
        platforms=platforms,
        variant=variant,
    )


def parse_tags(text: str) -> tuple[str, ...]:
    """`py2.py3` -> its parts."""
    if not _TAG.fullmatch(text):
        raise UsageError(
            f'"{text}" is not a tag',
            next_step="use letters, digits and _, and join several tags by dots",
        )
    return tuple(dict.fromkeys(text.lower().split(".")))
