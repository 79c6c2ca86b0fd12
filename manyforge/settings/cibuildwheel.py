"""A project's `[tool.cibuildwheel]` for Linux, carried over into our settings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

import bracex

from manyforge.model.platform import PROCESSORS, Platform
from manyforge.model.versions import allows_python
from manyforge.settings.cibuildwheel_keys import Report, our_key, translate
from manyforge.settings.fields import as_list
from manyforge.toml_file import read_pyproject, table_at

CibwBuild = tuple[str, str]  # Python and platform

PYTHONS = ("3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t")
MOST_PATTERNS = 1000
_OTHER_SYSTEMS = ("macos", "windows", "ios", "android", "pyodide")
_ARCH_OF = {Platform(arch).tag: arch for arch in PROCESSORS}
_PLATFORMS = tuple(_ARCH_OF)
_IMAGE_KEYS = {f"manylinux-{arch}-image": platform for platform, arch in _ARCH_OF.items()}


@dataclass(frozen=True)
class CarriedOver:
    settings: dict[str, Any]
    left_behind: tuple[str, ...]


def carry_over(project: Path, requires_python: str) -> CarriedOver:
    table = dict(table_at(read_pyproject(project), "tool", "cibuildwheel"))
    if not table:
        return CarriedOver({}, ())
    notes = [f"{name}: manyforge builds for Linux only" for name in _OTHER_SYSTEMS if name in table]
    table |= table_at(table, "linux")
    for name in ("linux", *_OTHER_SYSTEMS):
        table.pop(name, None)
    overrides = [entry for entry in as_list(table.pop("overrides", [])) if isinstance(entry, dict)]

    settings, cells = _selection(table, requires_python, notes.append)
    images = _images(table, notes.append)
    keys = translate(table, has_image=bool(images), report=notes.append)
    settings |= {key: value for key, value in keys.items() if value}
    x86, arm = (images.get(platform, "") for platform in _PLATFORMS)
    changes = []
    if x86:
        settings["image"] = x86
    if arm != x86 and (arm or _PLATFORMS[1] in settings.get("platform", ())):
        changes.append({"when": {"platform": _PLATFORMS[1]}, "image": arm})
    by_cell: dict[CibwBuild, dict[str, Any]] = {cell: {} for cell in cells}
    for override in overrides:
        _apply_override(_with_test_sources(override, table), by_cell, settings, notes.append)
    changes += _as_overrides(by_cell)
    if changes:
        settings["override"] = changes
    return CarriedOver(settings, tuple(dict.fromkeys(notes)))


def _patterns(value: object) -> list[str]:
    return " ".join(map(str, as_list(value))).split()


def _expanded(pattern: str) -> list[str]:
    """`cp3{9,10}-*` -> `cp39-*`, `cp310-*`. A pattern that is too large selects nothing."""
    try:
        return bracex.expand(pattern, limit=MOST_PATTERNS)
    except (bracex.ExpansionLimitException, RecursionError):
        return []


def _selects(selector: object, identifier: str) -> bool:
    globs = (glob for pattern in _patterns(selector) for glob in _expanded(pattern))
    return any(fnmatchcase(identifier, glob) for glob in globs)


def _identifier(cell: CibwBuild) -> str:
    return f"cp{cell[0].replace('.', '')}-manylinux_{_ARCH_OF[cell[1]]}"


def _selection(
    table: dict[str, Any], requires_python: str, report: Report
) -> tuple[dict[str, Any], list[CibwBuild]]:
    """Takes the keys that select builds out of `table`."""
    build, skip = table.pop("build", "") or "*", table.pop("skip", "")
    enabled = _patterns(table.pop("enable", ""))
    asked = table.pop("free-threaded-support", False)
    free_threaded = asked or "cpython-freethreading" in enabled or "all" in enabled
    platforms = _platforms(_patterns(table.pop("archs", "auto")), report)
    possible = [
        (python, platform)
        for python, platform in product(PYTHONS, platforms or _PLATFORMS)
        if allows_python(requires_python, python) and (python != "3.13t" or free_threaded)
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
    used = [platform for platform in _PLATFORMS if any(platform in cell for cell in cells)]
    gaps = [cell for cell in product(pythons, used) if cell not in cells]
    settings = {
        "python": pythons,
        "platform": used if platforms else [],
        "exclude": [{"python": python, "platform": platform} for python, platform in gaps],
    }
    return {key: value for key, value in settings.items() if value}, cells


def _platforms(archs: list[str], report: Report) -> list[str]:
    """Return the platform tags. An empty list stands for this machine's platform."""
    if "all" in archs:
        return list(_PLATFORMS)
    native = {"auto", "auto64", "native"}.intersection(archs)
    if others := sorted(set(archs) - native - set(PROCESSORS)):
        report(f"archs: {', '.join(others)}; only x86_64 and aarch64 are offered")
    named = [platform for platform in _PLATFORMS if _ARCH_OF[platform] in archs]
    return list(_PLATFORMS) if native and _PLATFORMS[1] in named else named


def _images(table: dict[str, Any], report: Report) -> dict[str, str]:
    """Return the images by platform, and take their keys out of `table`."""
    images = {}
    for key, platform in _IMAGE_KEYS.items():
        name = str(table.pop(key, "manylinux_2_28"))
        newer = (glibc := re.search(r"manylinux_2_(\d\d)", name)) and int(glibc[1]) > 28
        if not newer and not re.fullmatch(r"manylinux(\d+|_\d_\d+)", name):
            images[platform] = name
        elif name != "manylinux_2_28":
            report(f"{key}: every wheel is built and tagged for manylinux_2_28")
    return images


def _with_test_sources(override: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """Our `test` begins by copying them, so a command that takes its place must do so too."""
    appends = table_at(override, "inherit").get("test-command") == "append"
    return {"test-sources": None if appends else top.get("test-sources"), **override}


def _apply_override(
    table: dict[str, Any],
    by_cell: dict[CibwBuild, dict[str, Any]],
    base: dict[str, Any],
    report: Report,
) -> None:
    """Apply it cell by cell, since what an override inherits depends on those before it."""
    selector = table.pop("select", "")
    chosen = [cell for cell in by_cell if _selects(selector, _identifier(cell))]
    if not chosen:
        return

    def report_here(line: str) -> None:
        report(f"overrides, {line}")

    orders = {our_key(name): order for name, order in table_at(table, "inherit").items()}
    table.pop("inherit", None)
    images = _images(table, report_here)
    keys = translate(table, has_image=bool(images) or "image" in base, report=report_here)
    if "env" in keys and "env" in base and "env" not in orders:
        report_here("environment: it now adds to the variables of the top level")
    for cell in chosen:
        before = base | by_cell[cell]
        for key, value in keys.items():
            by_cell[cell][key] = _inheriting(before.get(key), value, orders.get(key))
        if cell[1] in images:
            by_cell[cell]["image"] = images[cell[1]]


def _inheriting(inherited: Any, own: Any, order: object) -> Any:
    if not inherited or order not in ("append", "prepend"):
        return own
    first, last = (inherited, own) if order == "append" else (own, inherited)
    return first | last if isinstance(first, dict) else first + last


def _as_overrides(by_cell: dict[CibwBuild, dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield an override for each set of cells that change alike, by platform where they differ."""
    alike: dict[str, list[CibwBuild]] = {}
    for cell, keys in by_cell.items():
        if keys:
            alike.setdefault(repr(keys), []).append(cell)
    for cells in alike.values():
        keys = by_cell[cells[0]]
        pythons = {
            platform: [python for python, other in cells if other == platform]
            for _, platform in by_cell
        }
        if len(set(map(tuple, pythons.values()))) == 1 and "image" not in keys:
            yield {"when": {"python": pythons[cells[0][1]]}, **keys}
        else:
            for platform in filter(pythons.get, pythons):
                yield {"when": {"python": pythons[platform], "platform": platform}, **keys}
