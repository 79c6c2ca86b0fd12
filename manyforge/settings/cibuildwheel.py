"""A project's `[tool.cibuildwheel]` for Linux, carried over into our settings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import islice, product
from pathlib import Path
from typing import Any

from manyforge.plan.job import arch_of
from manyforge.settings import metadata
from manyforge.settings.cibuildwheel_keys import Report, translate
from manyforge.settings.fields import as_list
from manyforge.settings.toml import table_at
from manyforge.settings.values import PLATFORMS

Cell = tuple[str, str]  # Python and platform

PYTHONS = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t")
MOST_PATTERNS = 1000
_OTHER_SYSTEMS = ("macos", "windows", "ios", "android", "pyodide")
_IMAGE_KEYS = {f"manylinux-{arch_of(platform)}-image": platform for platform in PLATFORMS}


@dataclass(frozen=True)
class CarriedOver:
    settings: dict[str, Any]
    left_behind: tuple[str, ...]


def carry_over(project: Path) -> CarriedOver:
    table = dict(table_at(metadata.read_pyproject(project), "tool", "cibuildwheel"))
    if not table:
        return CarriedOver({}, ())
    notes = [f"{name}: manyforge builds for Linux only" for name in _OTHER_SYSTEMS if name in table]
    table |= table_at(table, "linux")
    for name in ("linux", *_OTHER_SYSTEMS):
        table.pop(name, None)
    overrides = [one for one in as_list(table.pop("overrides", [])) if isinstance(one, dict)]

    settings, cells = _selection(table, project, notes.append)
    images = _images(table, notes.append)
    keys = translate(table, has_image=bool(images), report=notes.append)
    settings |= {key: value for key, value in keys.items() if value}
    x86, arm = (images.get(platform, "") for platform in PLATFORMS)
    changes = []
    if x86:
        settings["image"] = x86
    if arm != x86 and (arm or PLATFORMS[1] in settings.get("platform", ())):
        changes.append({"when": {"platform": PLATFORMS[1]}, "image": arm})
    for override in overrides:
        changes += _override(dict(override), cells, settings, notes.append)
    if changes:
        settings["override"] = changes
    return CarriedOver(settings, tuple(dict.fromkeys(notes)))


def _patterns(value: object) -> list[str]:
    return " ".join(map(str, as_list(value))).split()


def _expanded(pattern: str) -> Iterator[str]:
    """`cp3{9,10}-*` -> `cp39-*`, `cp310-*`."""
    pieces: list[list[str]] = []
    for place, piece in enumerate(re.split(r"\{([^{}]*)\}", pattern)):
        if place % 2 and (ends := re.fullmatch(r"(\d{1,3})\.\.(\d{1,3})", piece)):
            pieces.append([str(number) for number in range(int(ends[1]), int(ends[2]) + 1)])
        else:
            pieces.append(piece.split(",") if place % 2 else [piece])
    return map("".join, islice(product(*pieces), MOST_PATTERNS))


def _selects(selector: object, identifier: str) -> bool:
    return any(
        fnmatchcase(identifier, one) for many in _patterns(selector) for one in _expanded(many)
    )


def _identifier(cell: Cell) -> str:
    return f"cp{cell[0].replace('.', '')}-manylinux_{arch_of(cell[1])}"


def _selection(
    table: dict[str, Any], project: Path, report: Report
) -> tuple[dict[str, Any], list[Cell]]:
    """Takes the keys that select builds out of `table`."""
    build, skip = table.pop("build", "") or "*", table.pop("skip", "")
    enabled = _patterns(table.pop("enable", ""))
    asked = table.pop("free-threaded-support", False)
    free_threaded = asked or "cpython-freethreading" in enabled or "all" in enabled
    wanted = metadata.requires_python(project)
    platforms = _platforms(_patterns(table.pop("archs", "auto")), report)
    possible = [
        (python, platform)
        for python, platform in product(PYTHONS, platforms or PLATFORMS)
        if metadata.allows(str(wanted), python) and (python != "3.13t" or free_threaded)
    ]

    def selected(identifier: str) -> bool:
        return _selects(build, identifier) and not _selects(skip, identifier)

    cells = [cell for cell in possible if selected(_identifier(cell))]
    if any(selected(_identifier(cell).replace("manylinux", "musllinux")) for cell in possible):
        report("build: musllinux wheels are not offered")
    if any("pypy" in name or "graalpy" in name for name in enabled):
        report("enable: only CPython is offered")
    if not cells:
        report("build: it selects no manylinux build for CPython 3.8 or later")
        return {}, possible
    pythons = list(dict.fromkeys(python for python, _ in cells))
    used = [platform for platform in PLATFORMS if any(platform in cell for cell in cells)]
    gaps = [cell for cell in product(pythons, used) if cell not in cells]
    settings = {
        "python": pythons,
        "platform": used if platforms else [],
        "exclude": [{"python": python, "platform": platform} for python, platform in gaps],
    }
    return {key: value for key, value in settings.items() if value}, cells


def _platforms(archs: list[str], report: Report) -> list[str]:
    """Empty for this machine's."""
    if "all" in archs:
        return list(PLATFORMS)
    native = {"auto", "auto64", "native"}.intersection(archs)
    if others := sorted(set(archs) - native - set(map(arch_of, PLATFORMS))):
        report(f"archs: {', '.join(others)}; only x86_64 and aarch64 are offered")
    named = [platform for platform in PLATFORMS if arch_of(platform) in archs]
    return list(PLATFORMS) if native and PLATFORMS[1] in named else named


def _images(table: dict[str, Any], report: Report) -> dict[str, str]:
    """By platform. Takes their keys out of `table`."""
    images = {}
    for key, platform in _IMAGE_KEYS.items():
        name = str(table.pop(key, "manylinux_2_28"))
        newer = (glibc := re.search(r"manylinux_2_(\d\d)", name)) and int(glibc[1]) > 28
        if not newer and not re.fullmatch(r"manylinux(\d+|_\d_\d+)", name):
            images[platform] = name
        elif name != "manylinux_2_28":
            report(f"{key}: every wheel is built and tagged for manylinux_2_28")
    return images


def _override(
    table: dict[str, Any], cells: list[Cell], base: dict[str, Any], report: Report
) -> Iterator[dict[str, Any]]:
    selector = table.pop("select", "")
    chosen = [cell for cell in cells if _selects(selector, _identifier(cell))]
    pythons = {
        platform: [python for python, where in chosen if where == platform] for _, platform in cells
    }
    if not chosen:
        return

    def report_here(line: str) -> None:
        report(f"overrides, {line}")

    inherit = table_at(table, "inherit")
    table.pop("inherit", None)
    images = _images(table, report_here)
    keys = translate(table, has_image=bool(images) or "image" in base, report=report_here)
    if "env" in keys and "env" in base and "environment" not in inherit:
        report_here("environment: it now adds to the variables of the top level")
    for name, order in inherit.items():
        key = "test" if name == "test-command" else name
        if key in keys and key in base and order in ("append", "prepend"):
            first, last = (base[key], keys[key]) if order == "append" else (keys[key], base[key])
            keys[key] = first | last if isinstance(first, dict) else first + last
    everywhere = len({tuple(some) for some in pythons.values()}) == 1 and not images
    for platform, some in list(pythons.items())[: 1 if everywhere else None]:
        changes = keys | ({"image": images[platform]} if platform in images else {})
        if some and changes:
            when = {"python": some} if everywhere else {"python": some, "platform": platform}
            yield {"when": when, **changes}
