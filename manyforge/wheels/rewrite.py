"""Writing a wheel under another name, so that its name, folders and metadata all agree."""

import io
import stat
import time
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from manyforge.files import replacing
from manyforge.wheels.archive import BadArchive, bad_archive
from manyforge.wheels.dist_info import (
    UNHASHED,
    Headers,
    Recorded,
    format_record,
    parse_record,
    recorded_from,
)
from manyforge.wheels.names import WheelName, labelled, parse_version
from manyforge.wheels.wheel import Wheel, data_scheme, open_wheel
from manyforge.wheels.zip_writer import Stamp, Time, ZipWriter

_ZIP_YEARS = (315_532_800, 4_354_819_198)  # 1980 to 2107


@dataclass(frozen=True, kw_only=True)
class Changes:
    name: WheelName
    hashes: Mapping[str, Recorded]  # of the members that stay as they are
    files: Mapping[str, Path] = field(default_factory=dict)  # members to replace or to add
    dropped: Collection[str] = ()
    programs: Collection[str] = ()  # members to mark as executable
    requires_dist: tuple[str, ...] | None = None
    epoch: int | None = None  # given, it fixes the order, times and modes of the members


def true_name(wheel: Wheel) -> WheelName:
    """The file's name with a normalised version, and the label that only METADATA may have."""
    metadata = wheel.headers("METADATA")
    project, version = metadata.get("Name"), metadata.get("Version")
    named, stated = parse_version(wheel.name.version), parse_version(version)
    same_project = canonicalize_name(project) == canonicalize_name(wheel.name.name)
    if not (named and stated and same_project) or named.public != stated.public:
        raise bad_archive(f'the METADATA of {wheel.path.name} is that of "{project} {version}"')
    return replace(wheel.name, version=str(named if named.local else stated))


def rewrite(wheel: Wheel, folder: Path, changes: Changes) -> Path:
    dist_info = f"{changes.name.stem}.dist-info"
    texts = {
        f"{wheel.dist_info}/METADATA": bytes(_new_metadata(wheel, changes)),
        f"{wheel.dist_info}/WHEEL": bytes(_new_wheel_file(wheel, changes.name)),
    }
    rows: dict[str, Recorded] = {}
    target = folder / str(changes.name)
    with replacing(target) as partial, partial.open("wb") as stream, wheel.path.open("rb") as old:
        writer = ZipWriter(stream)
        for member in _in_order(wheel, changes):
            stamp = _stamp(wheel, member, changes)
            if stamp.name in rows:
                raise bad_archive(f'two members of {wheel.path.name} would be "{stamp.name}"')
            if member in texts or member in changes.files:
                new = (
                    io.BytesIO(texts[member])
                    if member in texts
                    else changes.files[member].open("rb")
                )
                with new:
                    rows[stamp.name] = recorded_from(new)
                    writer.add(stamp, new)
            else:
                writer.copy(stamp, old, wheel.members[member])
                rows[stamp.name] = changes.hashes[member]
        like_wheel_file = _stamp(wheel, f"{wheel.dist_info}/WHEEL", changes)
        stamp = replace(like_wheel_file, name=f"{dist_info}/RECORD")
        writer.add(stamp, io.BytesIO(format_record(rows, stamp.name)))
        writer.finish()
    return target


def _new_metadata(wheel: Wheel, changes: Changes) -> Headers:
    metadata = wheel.headers("METADATA")
    if metadata.get("Version") != changes.name.version:
        metadata = metadata.with_values("Version", [changes.name.version])
    if changes.requires_dist not in (None, metadata.all("Requires-Dist")):
        metadata = metadata.with_values("Requires-Dist", changes.requires_dist or ())
    return metadata


def _new_wheel_file(wheel: Wheel, name: WheelName) -> Headers:
    headers = wheel.headers("WHEEL")
    if name.platforms != wheel.name.platforms:
        pure = name.platforms == ("any",)
        headers = headers.with_values("Root-Is-Purelib", ["true" if pure else "false"])
    return headers.with_values("Tag", name.tags).with_values("Build", filter(None, [name.build]))


def _in_order(wheel: Wheel, changes: Changes) -> list[str]:
    # A signature of the old RECORD would be false, so it goes with it.
    dropped = {*changes.dropped, *(f"{wheel.dist_info}/{file}" for file in UNHASHED)}
    members = [member for member in {**wheel.members, **changes.files} if member not in dropped]
    if changes.epoch is not None:
        members.sort()
    return sorted(members, key=lambda member: member.startswith(f"{wheel.dist_info}/"))


def _stamp(wheel: Wheel, member: str, changes: Changes) -> Stamp:
    top, _, rest = member.partition("/")
    name = member
    if top == wheel.dist_info:
        name = f"{changes.name.stem}.dist-info/{rest}"
    elif data_scheme(member):
        name = f"{changes.name.stem}.data/{rest}"
    entry = wheel.members.get(member)
    mode = _mode(entry) if entry else changes.files[member].stat().st_mode
    if entry and changes.epoch is None:
        return Stamp(name, entry.date_time, mode << 16)
    usual = stat.S_IFREG | (0o755 if mode & 0o111 or member in changes.programs else 0o644)
    return Stamp(name, _zip_time(changes.epoch or 0), usual << 16)


def _mode(entry: zipfile.ZipInfo) -> int:
    mode = entry.external_attr >> 16 or 0o644
    # pip makes a file executable only if the mode also calls it a regular file.
    return mode if stat.S_IFMT(mode) else mode | stat.S_IFREG


def _zip_time(epoch: int) -> Time:
    first, last = _ZIP_YEARS
    return time.gmtime(min(max(epoch, first), last))[:6]


@dataclass(frozen=True, kw_only=True)
class Retag:
    """What to change. What is left out stays."""

    pythons: tuple[str, ...] = ()
    abis: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()
    label: str | None = None  # "" takes the label off


def new_name(path: Path, retag: Retag) -> WheelName:
    with open_wheel(path) as wheel:
        name = true_name(wheel)
    version = Version(name.version).public if retag.label == "" else name.version
    return replace(
        name,
        version=labelled(version, retag.label or ""),
        pythons=tuple(sorted(retag.pythons)) or name.pythons,
        abis=tuple(sorted(retag.abis)) or name.abis,
        platforms=tuple(sorted(retag.platforms)) or name.platforms,
    )


def write_as(
    path: Path, name: WheelName, folder: Path, *, added: Mapping[str, Path] | None = None
) -> Path:
    """Whether `name` is true is for the caller to know. `added` goes into the dist-info."""
    with open_wheel(path) as wheel:
        files = {f"{wheel.dist_info}/{file}": source for file, source in (added or {}).items()}
        return rewrite(
            wheel, folder, Changes(name=name, hashes=recorded_hashes(wheel), files=files)
        )


def recorded_hashes(wheel: Wheel) -> dict[str, Recorded]:
    """RECORD's hashes are carried over, so a retag never vouches for an altered file."""
    rows = parse_record(wheel.read("RECORD"))
    rewritten = {f"{wheel.dist_info}/{file}" for file in (*UNHASHED, "METADATA", "WHEEL")}
    for member in sorted({*rows, *wheel.members} - rewritten):
        row, entry = rows.get(member), wheel.members.get(member)
        if not (row and entry and row.hash) or row.size not in ("", str(entry.file_size)):
            raise BadArchive(
                f'the RECORD of {wheel.path.name} does not agree with it about "{member}"',
                next_step="build the wheel again; `manyforge check` lists all that differs",
            )
    return rows
