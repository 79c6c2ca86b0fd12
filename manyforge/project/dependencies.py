"""A package's requirements, wherever its packaging files keep them."""

import ast
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from manyforge.project.fact import Fact, TextFile
from manyforge.project.metadata import Package, requirements_in
from manyforge.project.scripts import Script, text_of
from manyforge.settings.fields import as_list
from manyforge.toml_file import table_at
from manyforge.wheels.requirements import parse_requirement

_MOST_FILES = 20
_MOST_PARTS = 200
_COMMENT = re.compile(r"(^|\s)(#|--hash|\\$).*")
_INCLUDE = re.compile(r"(?:-r|--requirement)[\s=]*(\S+)")


@dataclass
class Dependencies:
    found: list[Fact[Requirement]] = field(default_factory=list)
    unread: list[Fact[None]] = field(default_factory=list)  # places that may add others


def dependencies_of(package: Package) -> Dependencies:
    reader = _Reader(package)
    reader.read_pyproject()
    reader.read_setup_cfg()
    for script in package.scripts[:1]:
        for value in script.given("install_requires"):
            reader.read_value(script, value)
    return reader.result


class _Reader:
    def __init__(self, package: Package) -> None:
        self.result = Dependencies()
        self._package = package

    def read_pyproject(self) -> None:
        package, file = self._package, self._package.file("pyproject.toml")
        project = table_at(package.pyproject, "project")
        self.result.found += requirements_in(project.get("dependencies", []), file)
        hook = package.tool("hatch", "metadata", "hooks", "requirements_txt")
        names = [
            *as_list(package.tool("setuptools", "dynamic", "dependencies").get("file", [])),
            *as_list(hook.get("files", hook.get("filename", []))),
        ]
        self._read_files(map(str, names), file.fact(None, "dependencies"))
        is_dynamic = "dependencies" in as_list(project.get("dynamic", []))
        said_elsewhere = "install_requires" in package.script_text + package.file("setup.cfg").text
        if "torch" in package.tool("poetry", "dependencies"):
            self.result.unread.append(file.fact(None, r"\btorch\s*="))
        elif is_dynamic and not (names or said_elsewhere):
            self.result.unread.append(file.fact(None, r"\bdynamic\s*="))

    def read_setup_cfg(self) -> None:
        file = self._package.file("setup.cfg")
        said = self._package.setup_cfg.get("options", "install_requires", fallback="").strip()
        if said.startswith("file:"):
            names = map(str.strip, said.removeprefix("file:").split(","))
            self._read_files(names, file.fact(None, "install_requires"))
        else:
            self.result.found += requirements_in(said.splitlines(), file)

    def read_value(self, script: Script, value: ast.expr) -> None:
        """Read `install_requires`: a sum of lists, each written out or read from one file."""
        waiting = [(script, value)]
        for script, value in waiting:  # grows meanwhile
            home, node = self._package.resolved(script, value)
            if isinstance(node, ast.BinOp) and len(waiting) < _MOST_PARTS:
                waiting += [(home, node.left), (home, node.right)]
            elif isinstance(node, ast.List | ast.Tuple):
                lines = [text_of(home.resolved(item)) for item in node.elts]
                self.result.found += requirements_in(list(filter(None, lines)), home.file)
                if not all(lines) or _may_change(script, value):
                    self.result.unread.append(script.fact(None, value))
            elif len(names := self._files_behind(home, node)) == 1:
                self._read_files(names, script.fact(None, value))
            else:
                self.result.unread.append(script.fact(None, value))

    def _files_behind(self, script: Script, node: ast.AST) -> set[str]:
        """The requirements files that an expression names, or the code that leads to it."""
        own = self._files_named(script, node)
        waiting, seen, names = [node], {node}, set[str]()
        while waiting and not own and len(seen) < _MOST_PARTS:
            names |= self._files_named(script, current := waiting.pop())
            used = {part.id for part in ast.walk(current) if isinstance(part, ast.Name)}
            leading = {origin for name in used for origin in script.origins.get(name, ())} - seen
            waiting += leading
            seen |= leading
        return own or names

    def _files_named(self, script: Script, node: ast.AST) -> set[str]:
        texts = [text for text, _ in script.texts(node)][:_MOST_PARTS]
        lists = [text for text in texts if text.endswith((".txt", ".in"))]
        # The folder is often another argument of `join`.
        paths = (f"{folder}/{name}".lstrip("/") for name in lists for folder in (".", *texts))
        return {posixpath.normpath(path) for path in paths if self._package.file(path).text}

    def _read_files(self, names: Iterable[str], named: Fact[None]) -> None:
        waiting = list(names)
        for name in waiting:  # grows meanwhile
            file = self._package.file(name)
            if len(waiting) > _MOST_FILES or not (self._package.path / name).is_file():
                self.result.unread.append(named)
                return
            for number, line in _lines(file):
                if other := _INCLUDE.fullmatch(line):
                    waiting.append(posixpath.join(posixpath.dirname(name), other[1]))
                elif parsed := parse_requirement(line):
                    self.result.found.append(Fact(parsed, file.name, number))


def _lines(file: TextFile) -> Iterator[tuple[int, str]]:
    return enumerate((_COMMENT.sub("", line).strip() for line in file.text.splitlines()), 1)


def _may_change(script: Script, value: ast.expr) -> bool:
    """Whether a list's name is given a value twice, or has something added."""
    return isinstance(value, ast.Name) and len(script.origins.get(value.id, ())) > 1
