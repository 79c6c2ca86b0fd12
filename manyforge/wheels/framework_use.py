"""How a wheel's binaries use torch, JAX and NumPy, and so which releases the wheel may admit."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from manyforge.binaries.bounded_reader import BadBinary, BoundedReader
from manyforge.binaries.elf import Elf
from manyforge.binaries.texts import ElfTexts, has_xla_handlers
from manyforge.errors import ForgeError
from manyforge.frameworks import JAX, framework_of
from manyforge.frameworks.torch_builds import known_versions, pypi_cuda
from manyforge.logs import Log
from manyforge.model.cell import Cell
from manyforge.model.job import BuildSpec
from manyforge.model.versions import numbers
from manyforge.wheels.requirements import admits_minor, is_pinned, requirements_on, with_torch

_TORCH_SYMBOL = re.compile(r"_Z(T[VIS])?NK?(3c10|2at|5torch|6caffe2)")
_NUMPY_1 = [f"1.{minor}" for minor in range(7, 27)]
_NUMPY_2 = [f"2.{minor}" for minor in range(30)]
_FIRST_WITHOUT_NUMPY_1 = (3, 13)  # of Python
_FIRST_WITH_A_TARGET = (1, 25)  # of NumPy; older headers need at least their own release
RECOMPILE = 'compile it with requires = ["numpy>=2", "pybind11>=2.12"]'


def unstable_imports(elf: Elf) -> list[str]:
    """torch's stable ABI is plain C; its C++ symbols change with each minor version."""
    return [
        symbol.name
        for symbol in elf.imports
        if _TORCH_SYMBOL.match(symbol.name) and not symbol.weak
    ]


def links_torch(elf: Elf) -> bool:
    return "torch" in map(framework_of, elf.needed) or bool(unstable_imports(elf))


def with_its_torch(
    lines: Sequence[str], spec: BuildSpec, binaries: Collection[Elf], site_packages: Path
) -> Sequence[str]:
    return requiring_torch(
        lines,
        spec,
        site_packages,
        is_unstable=any(map(unstable_imports, binaries)),
        is_linked=any(map(links_torch, binaries)),
        is_native=bool(binaries),
    )


def requiring_torch(
    lines: Sequence[str],
    spec: BuildSpec,
    site_packages: Path,
    *,
    is_unstable: bool,
    is_linked: bool,
    is_native: bool,
) -> Sequence[str]:
    """Require the torch that was built against, however it came into the build."""
    if spec.cell.torch and not spec.wheel.torch_is_guessed:
        return with_torch(lines, spec.cell.torch, stable_abi=spec.wheel.torch_stable_abi)
    if (torch := _installed_version("torch", site_packages)) is None:
        return lines
    if is_unstable:
        return with_torch(lines, torch, stable_abi=False)
    takes_libraries = (
        spec.wheel.cuda_runtime == "torch" and spec.wheel.torch_is_guessed and is_native
    )
    if (takes_libraries or is_linked) and not requirements_on("torch", lines):
        return with_torch(lines, torch, stable_abi=True)
    return lines


def pins_torch_of_its_cuda(lines: Sequence[str], cell: Cell) -> bool:
    """A bound such as `<3` admits a torch that brings the libraries of another major version."""
    if not is_pinned("torch", lines):
        return False
    wanted = [requirement.specifier for requirement in requirements_on("torch", lines)]
    admitted = [one for one in known_versions() if all(admits_minor(by, one) for by in wanted)]
    if cell.torch or not admitted:
        return True
    on_pypi = pypi_cuda(max(admitted, key=numbers), cell.platform.family)
    return numbers(on_pypi or "")[:1] == numbers(cell.accelerator.version)[:1]


def with_its_jax(
    lines: Sequence[str], spec: BuildSpec, binaries: Iterable[Path], site_packages: Path, log: Log
) -> Sequence[str]:
    """JAX refuses a handler that was compiled with the headers of a later jaxlib."""
    installed = _installed_version("jaxlib", site_packages)
    is_required = any(requirements_on(name, lines) for name in JAX.distributions)
    is_settled = requirements_on("jaxlib", spec.wheel.dependencies)
    if not (installed and is_required) or is_settled or not any(map(_has_handlers, binaries)):
        return lines
    # A jax refuses any later jaxlib, and its old releases do not tell an installer so.
    names = ("jax", "jaxlib") if requirements_on("jax", lines) else ("jaxlib",)
    floors = [f"{name}>={installed}" for name in names]
    log(f"requiring {' and '.join(floors)}; to admit older ones, name the oldest jax in `requires`")
    return [*lines, *floors]


def _installed_version(name: str, site_packages: Path) -> str | None:
    found = distributions(name=name, path=[str(site_packages)])
    return next((Version(package.version).public for package in found), None)


def _has_handlers(binary: Path) -> bool:
    with binary.open("rb") as stream, suppress(BadBinary):
        return has_xla_handlers(BoundedReader.whole(stream))
    return False


def admits_numpy_2(lines: Sequence[str]) -> bool:
    """A bound under a marker counts, since it is there for the Pythons that need it."""
    own = [requirement.specifier for requirement in requirements_on("numpy", lines)]
    return all(_admits(specifier, _NUMPY_2) for specifier in own)


def with_its_numpy(
    lines: Sequence[str], texts: Mapping[str, ElfTexts], python: str, site_packages: Path, log: Log
) -> Sequence[str]:
    """Bound NumPy by what the binaries were compiled with. `texts` are by member."""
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
