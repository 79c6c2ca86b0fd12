"""Which of `cuda-libs` supplies a header or a CMake target."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

RUNTIME = "cudart"  # comes with every toolkit
HEADERS_ONLY = "-headers"


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("headers.toml").read_text("utf-8"))


@cache
def _patterns(kind: str) -> dict[str, re.Pattern[str]]:
    libraries = _table()["library"].items()
    return {name: re.compile("|".join(facts[kind].split())) for name, facts in libraries}


def _owner(kind: str, name: str) -> str | None:
    owners = (library for library, pattern in _patterns(kind).items() if pattern.fullmatch(name))
    return next(owners, None) if name else None


def library_names() -> tuple[str, ...]:
    return tuple(_table()["library"])


@lru_cache(maxsize=4096)
def library_of_header(header: str) -> str | None:
    """`cublas_v2.h` -> `cublas`."""
    return _owner("headers", header)


def library_of_target(target: str) -> str:
    """`cublasLt_static` -> `cublas`. What no library claims comes with the toolkit."""
    return _owner("targets", target.removesuffix("_static")) or RUNTIME


def with_framework_headers(libraries: Iterable[str], frameworks: Iterable[str]) -> tuple[str, ...]:
    """With what the frameworks' headers need, and less what every toolkit has."""
    own = set(libraries)
    named = set(map(_library_of_spec, own))
    implied = {spec for name in frameworks for spec in _table()["framework"].get(name, ())}
    chosen = own | {spec for spec in implied if _library_of_spec(spec) not in named}
    return tuple(sorted(chosen - {RUNTIME, RUNTIME + HEADERS_ONLY}))


def _library_of_spec(spec: str) -> str:
    return spec.partition("=")[0].removesuffix(HEADERS_ONLY)
