"""Which compilers and GPU architectures each CUDA toolkit accepts."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from manyforge.model.versions import numbers

DEFAULT_CUDA = "12.8"
OLDEST_INSTALLABLE_MAJOR = 12  # conda-forge has no nvcc before this


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    known: bool  # False for one newer than the table
    newest_gcc: int
    newest_gcc_for_torch: int
    default_gcc: int
    archs: tuple[str, ...]
    usual_archs: tuple[str, ...]


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("toolkits.toml").read_text("utf-8"))


@cache
def describe(toolkit: str) -> Toolkit:
    version = numbers(toolkit)[:2]
    facts = dict(_table()["toolkit"][0])
    for row in _table()["toolkit"]:
        if numbers(row["since"]) <= version:
            facts |= row
    return Toolkit(
        known=version <= numbers(_table()["newest-known"]),
        newest_gcc=facts["newest-gcc"],
        newest_gcc_for_torch=facts.get("newest-gcc-for-torch", facts["newest-gcc"]),
        default_gcc=facts["default-gcc"],
        archs=tuple(facts["archs"].split()),
        usual_archs=tuple(facts["usual"].split()),
    )


def is_installable(toolkit: str) -> bool:
    """Whether conda-forge has it. Any other must come with a base image."""
    return numbers(toolkit)[0] >= OLDEST_INSTALLABLE_MAJOR


def vendor_image(toolkit: str) -> str | None:
    images: dict[str, str] = _table()["images"]
    return images.get(toolkit)


def accepts_arch(toolkit: str, arch: str) -> bool:
    facts = describe(toolkit)
    return not facts.known or arch.removesuffix("+PTX") in facts.archs
