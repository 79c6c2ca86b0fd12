"""Which compilers and GPU architectures each CUDA toolkit accepts."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from manyforge.settings.values import numbers

DEFAULT_CUDA = "12.8"
OLDEST_INSTALLABLE_MAJOR = 12  # conda-forge has no nvcc before this


@dataclass(frozen=True, kw_only=True)
class Toolkit:
    known: bool  # False for one newer than the table
    newest_gcc: int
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
        default_gcc=facts["default-gcc"],
        archs=tuple(facts["archs"].split()),
        usual_archs=tuple(facts["usual"].split()),
    )


def is_installable(toolkit: str) -> bool:
    """Whether conda-forge has it. Any other must come with the user's base image."""
    return numbers(toolkit)[0] >= OLDEST_INSTALLABLE_MAJOR


def default_gcc(toolkit: str | None) -> str:
    """A major version. A build without CUDA gets the default toolkit's, and so shares its layer."""
    return str(describe(toolkit or DEFAULT_CUDA).default_gcc)


def accepts_gcc(toolkit: str | None, gcc_major: int) -> bool:
    if toolkit is None:
        return True
    facts = describe(toolkit)
    return not facts.known or gcc_major <= facts.newest_gcc


def accepts_arch(toolkit: str, arch: str) -> bool:
    facts = describe(toolkit)
    return not facts.known or arch.removesuffix("+PTX") in facts.archs
