"""What the packaging files of one folder say."""

import ast
import configparser
import posixpath
import re
import warnings
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from manyforge.errors import UsageError
from manyforge.project.fact import Fact
from manyforge.toml_file import read_pyproject, table_at


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


@cache
def allows(wanted: str, python: str) -> bool:
    # Images have a late patch release of each interpreter.
    return SpecifierSet(wanted).contains(f"{python.removesuffix('t')}.99")


class Package:
    """A folder with pyproject.toml or setup.py."""

    def __init__(self, tree: Path, folder: str) -> None:
        self.folder = folder
        self.path = tree / folder

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.path)

    @property
    def name(self) -> str:
        return canonicalize_name(str(table_at(self.pyproject, "project").get("name", "")))

    @cached_property
    def requires_python(self) -> Fact[str]:
        """Empty, which allows any Python, where the project does not say or computes it."""
        said = {
            "pyproject.toml": table_at(self.pyproject, "project").get("requires-python"),
            "setup.py": self._setup_keyword("python_requires"),
            "setup.cfg": self._setup_cfg.get("options", "python_requires", fallback=None),
        }
        file = next(filter(said.get, said), "pyproject.toml")
        try:
            wanted = str(SpecifierSet(str(said[file] or "")))
        except InvalidSpecifier:
            raise UsageError(
                f'{self.path / file}: "{said[file]}" is not a range of Python versions',
                next_step='write it as in ">=3.9"',
            ) from None
        return self.fact(wanted, file, "requires-python|python_requires")

    def fact(self, value: str, file: str, pattern: str) -> Fact[str]:
        """`value`, as shown by the first line of `file` that matches."""
        lines = enumerate(self._text(file).split("\n"), 1)
        line = next((number for number, text in lines if re.search(pattern, text)), 1)
        return Fact(value, posixpath.normpath(f"{self.folder}/{file}"), line)

    def _text(self, file: str) -> str:
        path = self.path / file
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""

    @cached_property
    def _setup_cfg(self) -> configparser.ConfigParser:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error):  # the build will report it in setuptools' own words
            parser.read_string(self._text("setup.cfg"))
        return parser

    def _setup_keyword(self, name: str) -> object:
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ast.parse(self._text("setup.py"))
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
            if isinstance(node, ast.keyword) and node.arg == name:
                given = node.value
                value = constants.get(given.id) if isinstance(given, ast.Name) else given
                return value.value if isinstance(value, ast.Constant) else None
        return None
