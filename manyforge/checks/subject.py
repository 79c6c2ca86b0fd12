"""All that the checks know of a file, and what they say about it."""

import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from packaging.utils import canonicalize_name

from manyforge.accelerators.cuda.fatbin import Fatbin
from manyforge.binaries.elf import Elf
from manyforge.binaries.texts import ElfTexts
from manyforge.checks.formats.foreign import ForeignBinary
from manyforge.wheels.dist_info import Headers, Recorded
from manyforge.wheels.names import WheelName
from manyforge.wheels.requirements import parse_requirement, required
from manyforge.wheels.wheel import install_path, top_folders


class Fault(NamedTuple):
    """A finding, less the name of its check."""

    severity: Literal["error", "warning"]
    path: str
    message: str


Faults = Iterator[Fault]


def error(path: str, message: str) -> Fault:
    return Fault("error", path, message)


def warning(path: str, message: str) -> Fault:
    return Fault("warning", path, message)


Fingerprint = tuple[int, int | None]  # size and CRC


class ArchiveMember(NamedTuple):
    size: int
    packed: int | None = None  # a tar file does not tell
    is_link: bool = False
    is_executable: bool = False
    crc: int | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        return self.size, self.crc


class Include(NamedTuple):
    header: str
    quoted: bool


@dataclass(kw_only=True)
class Subject:
    """Filled in by one pass over the archive. Every mapping is by member."""

    file: str
    size: int
    kind: Literal["wheel", "sdist", "libraries"]
    name: WheelName | None = None  # of a wheel whose file name is valid
    is_listed: bool = True  # all its members are known
    members: dict[str, ArchiveMember] = field(default_factory=dict)
    damage: list[Fault] = field(default_factory=list)
    texts: dict[str, bytes] = field(default_factory=dict)  # metadata files
    record: dict[str, Recorded] | None = None
    hashes: dict[str, str] = field(default_factory=dict)  # by the algorithm that RECORD uses
    binaries: dict[str, Elf] = field(default_factory=dict)  # for a processor, not for a GPU
    binary_texts: dict[str, ElfTexts] = field(default_factory=dict)  # of those that can be loaded
    bad_binaries: dict[str, str] = field(default_factory=dict)
    fatbins: dict[str, Counter[Fatbin]] = field(default_factory=dict)
    device_bytes: dict[str, Counter[str]] = field(default_factory=dict)  # by architecture
    bad_fatbins: dict[str, str] = field(default_factory=dict)
    includes: dict[str, list[Include]] = field(default_factory=dict)
    sources: dict[str, bytes] = field(default_factory=dict)  # a wheel's Python files
    source_bytes: int = 0
    first_lines: dict[str, bytes] = field(default_factory=dict)  # of scripts that can be run
    stand_ins: dict[str, str] = field(default_factory=dict)  # a clause that says what it is
    unread: dict[str, str] = field(default_factory=dict)  # binaries: of which kind
    foreign: dict[str, ForeignBinary] = field(default_factory=dict)
    bad_foreign: dict[str, str] = field(default_factory=dict)  # and those of no known format
    targets: dict[str, set[str]] = field(default_factory=dict)  # AMD's and Intel's GPUs
    zip_oddities: set[str] = field(default_factory=set)  # what installers take and PyPI does not

    @property
    def is_whole(self) -> bool:
        """Whether something that was not found is really absent."""
        return not (self.damage or self.bad_binaries or self.bad_foreign or self.bad_fatbins)

    @cached_property
    def dist_info(self) -> str | None:
        folders = top_folders(self.members, ".dist-info")
        return folders[0] if self.kind == "wheel" and len(folders) == 1 else None

    def headers(self, file: str) -> Headers | None:
        """A file of the dist-info folder, if it could be read."""
        text = self.texts.get(f"{self.dist_info}/{file}")
        return None if text is None else Headers.parse(text)

    @cached_property
    def requires_dist(self) -> tuple[str, ...]:
        metadata = self.headers("METADATA")
        return metadata.all("Requires-Dist") if metadata else ()

    @cached_property
    def required_names(self) -> frozenset[str]:
        return frozenset(canonicalize_name(entry.name) for entry in required(self.requires_dist))

    @property
    def requires_a_relative(self) -> bool:
        """Whether it names another part of its project, as `mylib-core`, if only in an extra."""
        itself = canonicalize_name(self.name.name if self.name else "")
        named = filter(None, map(parse_requirement, self.requires_dist))
        others = {canonicalize_name(entry.name) for entry in named} - {itself}
        return any(itself.partition("-")[0] in name.split("-") for name in others)

    @property
    def entry_points(self) -> bytes:
        return self.texts.get(f"{self.dist_info}/entry_points.txt", b"")

    @property
    def label(self) -> str:
        return self.name.label if self.name else ""

    @cached_property
    def loadable(self) -> dict[str, Elf]:
        return {path: elf for path, elf in self.binaries.items() if elf.is_loadable}

    @cached_property
    def installed_folders(self) -> frozenset[str]:
        """Those that hold its files, seen from site-packages."""
        return frozenset(posixpath.dirname(install_path(path)) or "." for path in self.members)
