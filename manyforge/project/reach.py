"""The files and folders outside a package's own folder that its build names."""

import ast
import os
import posixpath
import re
from collections.abc import Iterator
from functools import lru_cache

from manyforge.files import slashed
from manyforge.project.fact import Fact
from manyforge.project.metadata import Package
from manyforge.project.scripts import Script, called, text_of

BUILD_FILES = ("CMakeLists.txt", "meson.build", "Cargo.toml")

_BUILD_TOOLS = ("scikit-build", "py-build-cmake", "maturin", "setuptools", "setuptools-rust")
_UPWARDS = re.compile(r"""["'](\.\.(?:/[^"'\n]*)?)["']""")
_SAME_PATH = ("abspath", "realpath", "normpath", "resolve", "absolute", "str", "fspath")
_JOINS = ("join", "pjoin", "joinpath", "Path", "PurePath")
_DEEPEST = 20
_LONGEST = 300


def reached(package: Package) -> list[Fact[str]]:
    """List such paths from the project's root. One that lies outside it begins with `..`."""
    found: dict[str, Fact[str]] = {}
    for named in named_paths(package):
        path = re.sub(r"/[^/]*[*?$].*", "", named.value)  # up to a pattern or a variable
        if path not in found and _is_outside(path, package.folder):
            found[path] = named.showing(path)
    return [fact for path, fact in found.items() if _is_source(package, path)]


def _is_outside(path: str, folder: str) -> bool:
    return path.startswith("..") if folder == "." else not f"{path}/".startswith(f"{folder}/")


def _is_source(package: Package, path: str) -> bool:
    """A folder above the package counts only if it is itself something to build."""
    target = slashed(os.path.normpath(f"{package.tree}/{path}"))
    if f"{slashed(package.path)}/".startswith(target.rstrip("/") + "/"):
        return any(os.path.isfile(f"{target}/{name}") for name in BUILD_FILES)  # noqa: PTH113
    return os.path.exists(target)  # noqa: PTH110 (Path's methods raise on odd names)


def named_paths(package: Package) -> Iterator[Fact[str]]:
    """Yield every string of the build that could be a path, from the project's root."""
    for script in package.scripts:
        for node in script.nodes:
            path = None if script.is_helper else _path(script, node)
            if path and not posixpath.isabs(path):
                yield script.fact(package.from_root(path), node)
    for command in package.cmake:
        if not command.name.startswith(("install", "set_", "if", "elseif")):
            yield from (command.place.showing(path) for path in command.paths)
        if command.name == "cmake_minimum_required":
            yield command.place.showing(posixpath.dirname(command.place.file) or ".")
    tables = [package.pyproject.get("project"), *map(package.tool, _BUILD_TOOLS)]
    for path in _UPWARDS.findall(str([*tables, package.tool("hatch", "build")])):
        yield package.file("pyproject.toml").fact(package.from_root(path), re.escape(path))
    yield from _named_by_cargo(package)
    for found in _UPWARDS.finditer(package.meson.text):
        yield package.meson.fact_at(package.from_root(found[1]), found.start())


def _named_by_cargo(package: Package) -> Iterator[Fact[str]]:
    manifest = package.file(package.cargo_manifest)
    folder = posixpath.dirname(manifest.name)
    for found in _UPWARDS.finditer(manifest.text):
        yield manifest.fact_at(_joined(folder, found[1]) or ".", found.start())
    if "'workspace': True" in str(package.cargo):
        workspace = posixpath.dirname(package.from_root(package.cargo_workspace)) or "."
        yield manifest.fact(workspace, r"workspace\s*=")


@lru_cache(maxsize=4096)  # names that are built from each other would be worked out over and over
def _path(script: Script, node: ast.AST, depth: int = 0) -> str | None:
    """The path that an expression spells, from the folder that the build runs in."""

    def inner(part: ast.AST) -> str | None:
        return _path(script, part, depth + 1) if depth < _DEEPEST else None

    match node:
        case ast.Name(id="__file__"):
            return posixpath.basename(script.file.name)
        case ast.Name() if node.id in script.assigned:
            return inner(script.assigned[node.id][0])
        case ast.Attribute(attr="parent"):
            return _joined(inner(node.value), "..")
        case ast.Subscript(ast.Attribute(base, "parents"), ast.Constant(int(levels))):
            return _joined(inner(base), *[".."] * min(levels + 1, _DEEPEST))
        case ast.BinOp(left, ast.Div(), right):
            return _joined(inner(left), inner(right))
        case ast.Call():
            parts = [inner(argument) for argument in node.args]
            owner = inner(node.func.value) if isinstance(node.func, ast.Attribute) else None
            return _result(called(node), [owner, *parts] if owner else parts)
        case ast.JoinedStr([ast.FormattedValue(base), ast.Constant(str(rest))]):
            return _joined(inner(base), rest.lstrip("/"))
    text = text_of(node)
    return text if text and len(text) < _LONGEST and text.isprintable() else None


def _result(function: str, parts: list[str | None]) -> str | None:
    if function == "dirname":
        return _joined(*parts, "..")
    if function in ("getcwd", "cwd"):
        return "."
    return _joined(*parts) if function in (*_SAME_PATH, *_JOINS) else None


def _joined(*parts: str | None) -> str | None:
    known = [part for part in parts if part is not None and len(part) < _LONGEST]
    is_known = known and len(known) == len(parts)
    return posixpath.normpath(posixpath.join(*known)) if is_known else None
