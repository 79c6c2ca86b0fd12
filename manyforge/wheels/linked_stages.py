"""The wheels of needed stages whose libraries a wheel links, and which users would not get."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from manyforge.wheels.names import WheelName
from manyforge.wheels.requirements import parse_requirement, required
from manyforge.wheels.wheel import open_wheel


def unrequired_stages(
    name: str, lines: Sequence[str], sonames: Collection[str], wheels: Sequence[Path]
) -> Iterator[tuple[WheelName, str]]:
    """Each with a library. One that names the wheel `name`, as in an extra, is installed first."""
    stages = {}
    for path in wheels:
        with open_wheel(path) as wheel:
            linked = sorted(set(map(posixpath.basename, wheel.members)).intersection(sonames))
            its_lines = wheel.headers("METADATA").all("Requires-Dist")
            stages[canonicalize_name(wheel.name.name)] = (wheel.name, its_lines, linked)
    brought = [canonicalize_name(requirement.name) for requirement in required(lines)]
    for stage, (_, its_lines, _) in stages.items():
        named = filter(None, map(parse_requirement, its_lines))
        if canonicalize_name(name) in {canonicalize_name(entry.name) for entry in named}:
            brought.append(stage)
    for stage in brought:
        its_own = required(stages[stage][1]) if stage in stages else []
        brought += {canonicalize_name(entry.name) for entry in its_own} - set(brought)
    for stage, (its_name, _, linked) in stages.items():
        if linked and stage not in brought:
            yield its_name, linked[0]


def requirement_for(wheel: WheelName) -> str:
    """Without the label, which any build of that version satisfies."""
    return f"{canonicalize_name(wheel.name)}=={wheel.version.partition('+')[0]}"
