"""How a binary uses torch, and so which torch its wheel must require."""

import re
from collections.abc import Collection, Sequence
from importlib.metadata import distributions
from pathlib import Path

from packaging.version import Version

from manyforge.binaries.elf import Elf
from manyforge.frameworks import framework_of
from manyforge.model.job import BuildSpec
from manyforge.wheels.requirements import requirements_on, with_torch

_TORCH_SYMBOL = re.compile(r"_Z(T[VIS])?NK?(3c10|2at|5torch|6caffe2)")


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
    """However torch came into the build: the cell, a requirement or a shell line."""
    if spec.cell.torch and not spec.wheel.torch_is_guessed:
        return with_torch(lines, spec.cell.torch, stable_abi=spec.wheel.torch_stable_abi)
    installed = next(iter(distributions(name="torch", path=[str(site_packages)])), None)
    if installed is None:
        return lines
    torch = Version(installed.version).public
    if any(map(unstable_imports, binaries)):
        return with_torch(lines, torch, stable_abi=False)
    takes_libraries = (
        spec.wheel.cuda_runtime == "torch" and spec.wheel.torch_is_guessed and binaries
    )
    if (takes_libraries or any(map(links_torch, binaries))) and not requirements_on("torch", lines):
        return with_torch(lines, torch, stable_abi=True)
    return lines
