"""Versions as text, and Python's among them."""

import re
from functools import cache

from packaging.specifiers import SpecifierSet

USUAL_PYTHONS = ("3.8", "3.9", "3.10", "3.11", "3.12")
_USUAL_ON_ARM = ("3.10", "3.11", "3.12")  # those of torch's builds for its GPUs
LATER_PYTHONS = ("3.13", "3.14")
# A project gets one of these by default if its classifiers or its torch name it.
NEWER_PYTHONS = (*LATER_PYTHONS, "3.15")


def numbers(version: str) -> tuple[int, ...]:
    """`3.14t` -> (3, 14), for comparing versions. `cpu` has none."""
    return tuple(int(part) for part in re.findall(r"\d+", version))


def python_tag(python: str) -> str:
    """`3.10` -> `cp310`, `3.14t` -> `cp314t`."""
    return "cp" + python.replace(".", "")


def interpreter_tag(python: str) -> str:
    """`3.12` -> `cp312-cp312`, as PyPA names the folders."""
    tag = python_tag(python)
    return f"{tag.removesuffix('t')}-{tag}{'m' if python == '3.7' else ''}"


def interpreter_folder(python: str) -> str:
    return f"/opt/python/{interpreter_tag(python)}"


@cache
def allows_python(wanted: str, python: str) -> bool:
    """Whether a range such as `>=3.9.2` holds that Python. Images have a late patch release."""
    return SpecifierSet(wanted).contains(f"{python.removesuffix('t')}.99")


def with_usual_pythons(pythons: tuple[str, ...], arch: str = "x86_64") -> tuple[str, ...]:
    """The usual ones share one layer, so narrowing a matrix does not make a new image."""
    usual = USUAL_PYTHONS if arch == "x86_64" else _USUAL_ON_ARM
    return usual + tuple(sorted(set(pythons) - set(usual)))
