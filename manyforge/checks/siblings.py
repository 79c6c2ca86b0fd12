"""The check that wheels which are installed together accept each other."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manyforge.binaries.elf import has_library_name
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.names import WheelName
from manyforge.wheels.requirements import requirements_on
from manyforge.wheels.wheel import open_wheel


@dataclass(frozen=True)
class _Sibling:
    name: WheelName
    requires_dist: tuple[str, ...]
    libraries: frozenset[str]  # file names


def _read(path: Path) -> _Sibling:
    with open_wheel(path) as wheel:
        libraries = frozenset(map(posixpath.basename, filter(has_library_name, wheel.members)))
        return _Sibling(wheel.name, wheel.headers("METADATA").all("Requires-Dist"), libraries)


def sibling_libraries(expected: Expected) -> Iterator[str]:
    for path in expected.siblings:
        try:
            yield from _read(path).libraries
        except BadArchive:
            continue  # the check below reports it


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
        linked = sorted(needed & other.libraries)
        if linked and not requirements_on(other.name.name, subject.requires_dist):
            yield warning(place, f"does not require {other.name.name}, whose {linked[0]} it links")


def _refusals(requires_dist: tuple[str, ...], wheel: WheelName) -> list[str]:
    requirements = requirements_on(wheel.name, requires_dist)
    refusing = [
        one for one in requirements if not one.specifier.contains(wheel.version, prereleases=True)
    ]
    # Requirements with markers are alternatives, of which one has to fit.
    has_alternative = any(one.marker and one not in refusing for one in requirements)
    return [str(one) for one in refusing if not (one.marker and has_alternative)]
