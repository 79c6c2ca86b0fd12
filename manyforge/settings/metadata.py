"""What a project's own packaging files say, read without running them."""

import ast
import configparser
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from manyforge.errors import UsageError
from manyforge.settings.fields import as_list, requirement, suggestion
from manyforge.settings.toml import read_toml, table_at


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def read_pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return read_toml(path) if path.is_file() else {}


def requires_python(folder: Path) -> SpecifierSet:
    """Empty, which allows any Python, where the project does not say or computes it."""
    readers = {
        "pyproject.toml": _in_pyproject,
        "setup.py": _in_setup_py,
        "setup.cfg": _in_setup_cfg,
    }
    for name, read in readers.items():
        path = folder / name
        if path.is_file() and (written := read(path)):
            try:
                return SpecifierSet(str(written))
            except InvalidSpecifier:
                raise UsageError(
                    f'{path}: "{written}" is not a range of Python versions',
                    next_step='write it as in ">=3.9"',
                ) from None
    return SpecifierSet()


@cache
def allows(wanted: str, python: str) -> bool:
    # Images have a late patch release of each interpreter.
    return SpecifierSet(wanted).contains(f"{python.removesuffix('t')}.99")


def _in_pyproject(path: Path) -> object:
    return table_at(read_toml(path), "project").get("requires-python")


def _in_setup_cfg(path: Path) -> object:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(path.read_text("utf-8-sig", "replace"))
    except configparser.Error:
        return None  # the build will report it in setuptools' own words
    return parser.get("options", "python_requires", fallback=None)


def _in_setup_py(path: Path) -> object:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return None  # it may be written for a newer Python than ours
    constants = {
        target.id: statement.value
        for statement in module.body
        if isinstance(statement, ast.Assign)
        for target in statement.targets
        if isinstance(target, ast.Name)
    }
    for node in ast.walk(module):
        if isinstance(node, ast.keyword) and node.arg == "python_requires":
            value = constants.get(node.value.id) if isinstance(node.value, ast.Name) else node.value
            return value.value if isinstance(value, ast.Constant) else None
    return None


def group_requirements(folders: tuple[Path, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    """The requirements of dependency groups, from the first of `folders` that has groups."""
    tables = (table_at(read_pyproject(folder), "dependency-groups") for folder in folders)
    groups = {
        str(canonicalize_name(name)): entries
        for name, entries in next(filter(None, tables), {}).items()
    }
    try:
        return tuple(dict.fromkeys(line for name in names for line in _group(groups, name, ())))
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"test-groups: {error}",
            next_step="correct `test-groups`, or [dependency-groups] in pyproject.toml",
        ) from None


def _group(groups: dict[str, Any], name: str, including: tuple[str, ...]) -> Iterator[str]:
    clean = canonicalize_name(name)
    if clean not in groups:
        hint = suggestion(clean, groups) if groups else "the project has none"
        raise ValueError(f'there is no dependency group "{name}"; {hint}')
    if clean in including:
        raise ValueError(f'the dependency group "{name}" includes itself')
    for entry in as_list(groups[clean]):
        if isinstance(entry, dict) and "include-group" in entry:
            yield from _group(groups, str(entry["include-group"]), (*including, clean))
        else:
            yield requirement(str(entry))
