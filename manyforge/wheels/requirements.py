"""The requirements that a wheel gets from its build: torch, CUDA's libraries and other stages."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from manyforge.errors import ForgeError
from manyforge.model.accelerator import VendorLibrary
from manyforge.wheels.names import WheelName
from manyforge.wheels.wheel import open_wheel


def parse_requirement(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except (InvalidRequirement, RecursionError):
        return None


def required(lines: Iterable[str]) -> list[Requirement]:
    """The requirements that no extra has to be asked for."""
    parsed = filter(None, map(parse_requirement, lines))
    return [
        requirement
        for requirement in parsed
        if "extra" not in str(requirement.marker).replace("(", " ").split()
    ]


def requirements_on(project: str, lines: Iterable[str]) -> list[Requirement]:
    name = canonicalize_name(project)
    return [
        requirement
        for requirement in required(lines)
        if canonicalize_name(requirement.name) == name
    ]


def with_dependencies(lines: Sequence[str], dependencies: Sequence[str]) -> list[str]:
    """Replace the project's requirements on these packages. Those of extras stay."""
    # Several may name one package under different markers; else the last counts.
    last = {
        (canonicalize_name(requirement.name), str(requirement.marker)): str(requirement)
        for requirement in map(Requirement, dependencies)
    }
    names = {canonicalize_name(requirement.name) for requirement in required(dependencies)}
    kept = [line for line in lines if not any(requirements_on(name, [line]) for name in names)]
    return [*kept, *last.values()]


def admits_minor(specifier: SpecifierSet, release: str) -> bool:
    """A release written without its patch number may be any of them."""
    is_exact = len(Version(release).release) > 2
    patches = [release] if is_exact else [f"{release}.{patch}" for patch in range(10)]
    pins = [clause.version for clause in specifier if clause.version.partition("+")[0] in patches]
    return any(specifier.contains(version, prereleases=True) for version in patches + pins)


def with_torch(lines: Sequence[str], torch: str, *, stable_abi: bool) -> tuple[str, ...]:
    """Narrow the project's own requirement to the minor version that was built against."""
    version = Version(torch)
    minor = f"{version.major}.{version.minor}"
    lowest = f"{minor}.0.dev0" if version.is_prerelease else minor
    merged = Requirement(f"torch>={lowest}" if stable_abi else f"torch=={minor}.*")
    kept = []
    for line in lines:
        own = next(
            (
                requirement
                for requirement in requirements_on("torch", [line])
                if not requirement.marker
            ),
            None,
        )
        if own is None:
            kept.append(line)
            continue
        if not admits_minor(own.specifier, torch):
            raise ForgeError(
                f'the project requires "{line}", but this job builds against torch {torch}',
                next_step="widen that requirement, or take this version out of `torch`",
            )
        merged.specifier &= own.specifier
        merged.extras |= own.extras
    return (*kept, str(merged))


def with_vendor_packages(
    lines: Sequence[str], libraries: Iterable[VendorLibrary]
) -> tuple[str, ...]:
    """Add the packages that hold these libraries, in the versions that do.

    A requirement of the project's own stands, and is narrowed only where it has no upper bound.
    """
    wanted: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
    for library in libraries:
        wanted[library.package] &= library.versions
    added = (
        package + ",".join(sorted(map(str, versions), reverse=True))
        for package, versions in wanted.items()
        if not (own := requirements_on(package, lines))
        or (versions and not any(_is_bounded(requirement.specifier) for requirement in own))
    )
    return (*lines, *sorted(added))


def is_pinned(project: str, lines: Iterable[str]) -> bool:
    return any(_is_bounded(own.specifier) for own in requirements_on(project, lines))


def _is_bounded(specifier: SpecifierSet) -> bool:
    return any(clause.operator in ("==", "===", "~=", "<", "<=") for clause in specifier)


def unrequired_stages(
    name: str, lines: Sequence[str], sonames: Collection[str], wheels: Sequence[Path]
) -> Iterator[tuple[WheelName, str]]:
    """Yield each needed wheel that is linked, with a soname, if neither names the other."""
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
    """Require a wheel's version without its label, so that any build of it fits."""
    return f"{canonicalize_name(wheel.name)}=={wheel.version.partition('+')[0]}"
