"""Giving a wheel other tags or a label, without unpacking it."""

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from manyforge.wheels.archive import BadArchive
from manyforge.wheels.labels import labelled
from manyforge.wheels.names import WheelName
from manyforge.wheels.record import UNHASHED, Recorded, parse_record
from manyforge.wheels.rewrite import Changes, rewrite, true_name
from manyforge.wheels.wheel import Wheel, open_wheel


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


def write_as(path: Path, name: WheelName, folder: Path) -> Path:
    """Write the wheel under `name`. Whether the name is true is for the caller to know."""
    with open_wheel(path) as wheel:
        return rewrite(wheel, folder, Changes(name=name, hashes=_recorded_hashes(wheel)))


def _recorded_hashes(wheel: Wheel) -> dict[str, Recorded]:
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
