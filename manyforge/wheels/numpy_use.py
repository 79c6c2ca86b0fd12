"""The releases of NumPy that a wheel's binaries work with, and so the ones that it may admit."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.specifiers import SpecifierSet

from manyforge.binaries.texts import ElfTexts
from manyforge.errors import ForgeError
from manyforge.logs import Log
from manyforge.model.versions import numbers
from manyforge.wheels.requirements import admits_minor, requirements_on

_NUMPY_1 = [f"1.{minor}" for minor in range(7, 27)]
_NUMPY_2 = [f"2.{minor}" for minor in range(30)]
_FIRST_WITHOUT_NUMPY_1 = (3, 13)  # of Python
_FIRST_WITH_A_TARGET = (1, 25)  # of NumPy; older headers need at least their own release
RECOMPILE = 'compile it with requires = ["numpy>=2", "pybind11>=2.12"]'


def admits_numpy_2(lines: Sequence[str]) -> bool:
    """A bound under a marker counts, since it is there for the Pythons that need it."""
    own = [requirement.specifier for requirement in requirements_on("numpy", lines)]
    return all(_admits(specifier, _NUMPY_2) for specifier in own)


def with_its_numpy(
    lines: Sequence[str], texts: Mapping[str, ElfTexts], python: str, site_packages: Path, log: Log
) -> Sequence[str]:
    """`texts` are by member."""
    own = requirements_on("numpy", lines)
    common = SpecifierSet(",".join(str(entry.specifier) for entry in own if not entry.marker))
    floors = [found.oldest_numpy for found in texts.values() if found.oldest_numpy]
    old = {member: found.numpy_1_only for member, found in texts.items() if found.numpy_1_only}
    bounds = []
    if old:
        member, cause = min(old.items())
        if numbers(python) >= _FIRST_WITHOUT_NUMPY_1 or not _admits(common, _NUMPY_1):
            raise ForgeError(
                f"{member} was compiled with {cause} and does not work with NumPy 2, but the wheel "
                f"can have no other on Python {python} [numpy-requirement]",
                next_step=f"{RECOMPILE}; update a copy of pybind11 that the source holds",
            )
        log(f"{member} was compiled with {cause}, so it does not work with NumPy 2")
        bounds += ["<2"] * _admits(common, _NUMPY_2)
    if any("C API" in cause for cause in old.values()):
        floors += _floor_of_headers(site_packages)
    if floors and (own or old):
        floor = max(floors, key=numbers)
        older = (minor for minor in _NUMPY_1 + _NUMPY_2 if numbers(minor) < numbers(floor))
        bounds = [f">={floor}"] * _admits(common, older) + bounds
    return [*lines, f"numpy{','.join(bounds)}"] if bounds else lines


def _admits(specifier: SpecifierSet, minors: Iterable[str]) -> bool:
    return any(admits_minor(specifier, minor) for minor in minors)


def _floor_of_headers(site_packages: Path) -> list[str]:
    installed = distributions(name="numpy", path=[str(site_packages)])
    releases = (numbers(distribution.version)[:2] for distribution in installed)
    return ["{}.{}".format(*release) for release in releases if release < _FIRST_WITH_A_TARGET]
