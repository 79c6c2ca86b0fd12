"""Checks that wheels which are installed together accept each other, and share no file."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from manyforge.binaries.elf import has_library_name
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.errors import some_of
from manyforge.model.expected import Expected
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.contents import Fingerprint
from manyforge.wheels.dist_info import COMMAND_GROUPS, parse_entry_points
from manyforge.wheels.names import WheelName
from manyforge.wheels.policy import processor_of
from manyforge.wheels.requirements import requirement_for, requirements_on, unrequired_stages
from manyforge.wheels.wheel import PREFIX, install_path, open_wheel

# By the path once installed. A command is told by the function that it calls.
_Installed = Mapping[str, Fingerprint | str]


@dataclass(frozen=True)
class _Sibling:
    name: WheelName
    requires_dist: tuple[str, ...]
    files: _Installed


def _commands(entry_points: bytes) -> dict[str, str]:
    with suppress(BadArchive):  # `entry-points` reports it
        entries = parse_entry_points(entry_points)
        return {
            f"{PREFIX}/bin/{entry.name}": entry.value
            for entry in entries
            if entry.group in COMMAND_GROUPS
        }
    return {}


def _read(path: Path) -> _Sibling:
    with open_wheel(path) as wheel:
        files = {
            install_path(name): (entry.file_size, entry.CRC)
            for name, entry in wheel.members.items()
        }
        requires_dist = wheel.headers("METADATA").all("Requires-Dist")
        return _Sibling(wheel.name, requires_dist, {**files, **_commands(wheel.entry_points())})


def _readable(paths: Sequence[Path]) -> Iterator[_Sibling]:
    for path in paths:
        with suppress(BadArchive):  # `siblings` reports it
            yield _read(path)


def sibling_files(expected: Expected) -> set[str]:
    return {path for sibling in _readable(expected.siblings) for path in sibling.files}


def siblings(subject: Subject, expected: Expected) -> Faults:
    if subject.name is None:
        return
    place = f"{subject.dist_info}/METADATA"
    needed = {name for elf in subject.loadable.values() for name in elf.needed}
    needed -= {posixpath.basename(path) for path in subject.members}
    for path in expected.siblings:
        try:
            other = _read(path)
        except BadArchive as problem:
            yield error("", problem.cause)
            continue
        for line in _refusals(subject.requires_dist, other.name):
            yield error(place, f'requires "{line}", which {path.name} does not satisfy')
        for line in _refusals(other.requires_dist, subject.name):
            yield error(place, f'{path.name} requires "{line}", which this wheel does not satisfy')
    with suppress(BadArchive):
        for stage, soname in unrequired_stages(
            subject.name.name, subject.requires_dist, needed, expected.siblings
        ):
            yield error(
                place,
                f"does not require {stage.name}, whose {soname} it links;"
                f' set dependencies = ["{requirement_for(stage)}"]',
            )


def _refusals(requires_dist: tuple[str, ...], wheel: WheelName) -> list[str]:
    requirements = requirements_on(wheel.name, requires_dist)
    refusing = [
        requirement
        for requirement in requirements
        if not requirement.specifier.contains(wheel.version, prereleases=True)
    ]
    # Requirements with markers are alternatives, of which one has to fit.
    has_alternative = any(
        requirement.marker and requirement not in refusing for requirement in requirements
    )
    return [
        str(requirement) for requirement in refusing if not (requirement.marker and has_alternative)
    ]


def overlap(subject: Subject, expected: Expected) -> Faults:
    if subject.name is None:
        return
    own: dict[str, Fingerprint | str] = {}
    for member, facts in subject.members.items():
        if own.setdefault(install_path(member), facts.fingerprint) != facts.fingerprint:
            yield error(member, "is installed over another file of this wheel")
    for path, target in _commands(subject.entry_points).items():
        if own.setdefault(path, target) != target:
            yield error(_shown(path), "is both a script and an entry point")
    yield from _with_siblings(own, list(_others(subject.name, expected.siblings)))
    for other in _others(subject.name, expected.released_with):
        # They may be alternatives, of which users install one.
        if paths := _clashes(own, other.files):
            more = f", as are {len(paths) - 1} more" if paths[1:] else ""
            yield warning(
                _shown(paths[0]),
                f"is another file in {other.name}{more}, so the two cannot be installed together",
            )


def clashing_files(wheel: Path, other: Path) -> list[str]:
    """List the paths that two wheels of different projects install with different content."""
    return [
        _shown(path)
        for first in _readable([wheel])
        for second in _others(first.name, [other])
        for path in _clashes(first.files, second.files)
    ]


def _others(name: WheelName, paths: Sequence[Path]) -> Iterator[_Sibling]:
    """Yield the wheels of other projects that can be installed on the same system."""
    for other in _readable([path for path in paths if not path.name.startswith(f"{name.name}-")]):
        systems = [
            set(map(processor_of, wheel_name.platforms)) for wheel_name in (name, other.name)
        ]
        goes_with = "any" in (*name.platforms, *other.name.platforms) or systems[0] & systems[1]
        if goes_with and not other.name.is_of(name):
            yield other


def _with_siblings(own: _Installed, others: Sequence[_Sibling]) -> Faults:
    for other in others:
        for path in _clashes(own, other.files):
            yield error(_shown(path), f"is another file in {other.name}; the last installed wins")
        yield from _waste(own, other)
    for first, second in combinations(others, 2):
        if not first.name.is_of(second.name):
            for path in _clashes(first.files, second.files):
                yield error(_shown(path), f"differs between {first.name} and {second.name}")


def _clashes(own: _Installed, other: _Installed) -> list[str]:
    differing = {path for path in own.keys() & other.keys() if own[path] != other[path]}
    return sorted(differing | (own.keys() & _folders(other)) | (other.keys() & _folders(own)))


def _folders(files: _Installed) -> set[str]:
    return set(map(posixpath.dirname, files))


def _waste(own: _Installed, other: _Sibling) -> Faults:
    # A namespace in the style of pkgutil has the same __init__.py in each wheel.
    same = [
        path
        for path in own
        if own[path] == other.files.get(path) and not path.endswith("/__init__.py")
    ]
    if same:
        names = some_of(list(map(_shown, same)))
        yield warning("", f"shares {names} with {other.name}; uninstalling one breaks the other")
    theirs = {facts: path for path, facts in other.files.items() if has_library_name(path)}
    for path, facts in own.items():
        if has_library_name(path) and theirs.get(facts, path) != path:
            yield warning(path, f"is a copy of {theirs[facts]} in {other.name}")


def _shown(path: str) -> str:
    return path.removeprefix(f"{PREFIX}/")
