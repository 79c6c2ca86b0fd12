"""Checks that the modules which a wheel declares, or imports from itself, are in it."""

import ast
import re
import sys
import warnings
from collections.abc import Iterable, Iterator

from manyforge.checks.siblings import sibling_files
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.errors import some_of
from manyforge.model.expected import Expected
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.dist_info import COMMAND_GROUPS, parse_entry_points
from manyforge.wheels.python_api import is_extension
from manyforge.wheels.requirements import required
from manyforge.wheels.wheel import install_path, is_test_data

_MODULE_FILE = re.compile(r"(?P<module>[^.]+)(\.pyc?|(\.[\w-]+)*\.(so|pyd))")
_IMPORT = re.compile(rb"^[ \t]*(?:from +([\w.]+) +import +(\([^)]*|.*)|import +([\w.]+))", re.M)
_MAKES_MODULES = re.compile(rb"__path__ *(=|\+=|\.)|sys\.modules|meta_path|declare_namespace")
_MAKES_NAMES = re.compile(rb"import +\*|__getattr__|globals\(|locals\(|vars\(|setattr|exec\b|lazy")


class _Modules:
    """What can be imported once the wheel and its siblings are installed."""

    def __init__(self, subject: Subject, expected: Expected) -> None:
        paths = {*map(install_path, subject.members), *sibling_files(expected)}
        matches = filter(None, map(_MODULE_FILE.fullmatch, paths))
        self._files = {match["module"].replace("/", ".") for match in matches}
        self._folders = {
            path[: slash.start()].replace("/", ".")
            for path in paths
            for slash in re.finditer("/", path)
        }
        self._packages = {
            path.removesuffix("/__init__.py").replace("/", "."): text
            for member, text in subject.sources.items()
            if (path := install_path(member)).endswith("/__init__.py")
        }

    def has(self, module: str) -> bool:
        return module in self._files or module in self._folders

    def first_missing(self, module: str) -> str | None:
        """The part of `module` that one of the wheel's own packages lacks."""
        parts, is_own = module.split("."), False
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            if not self.has(name):
                return name if is_own else None
            text = self._packages.get(name)
            if name in self._files or _MAKES_MODULES.search(text or b""):
                return None  # it can make modules below itself
            is_own = is_own or text is not None
        return None

    def lacks(self, module: str, names: Iterable[str]) -> list[str]:
        """What `from module import names` would not find, as far as that is certain."""
        if missing := self.first_missing(module):
            return [missing]
        text = self._packages.get(module)
        if text is None or _MAKES_NAMES.search(text):
            return []
        absent = (name for name in names if name.encode() not in text and not name.startswith("__"))
        return list(filter(None, (self.first_missing(f"{module}.{name}") for name in absent)))


def entry_points(subject: Subject, expected: Expected) -> Faults:
    place = f"{subject.dist_info}/entry_points.txt"
    if place not in subject.texts:
        return
    try:
        entries = parse_entry_points(subject.texts[place])
    except BadArchive as problem:
        yield error(place, problem.cause)
        return
    modules = _Modules(subject, expected)
    for entry in entries:
        is_command = entry.group in COMMAND_GROUPS
        if is_command and not entry.function:
            yield error(place, f'the command {entry.name} is "{entry.value}", not module:function')
        elif entry.module:
            missing = modules.first_missing(entry.module)
            if is_command and not subject.requires_dist and not modules.has(entry.module):
                missing = missing or _unless_standard(entry.module, modules)
            if missing:
                # A requirement may add to the package; validation settles that.
                is_certain = (
                    is_command and not entry.has_extras and not required(subject.requires_dist)
                )
                what = "the command" if is_command else f"the {entry.group} entry"
                message = f"{what} {entry.name} needs {missing}, which the wheel lacks"
                yield (error if is_certain else warning)(place, message)


def _unless_standard(module: str, modules: _Modules) -> str | None:
    top = module.partition(".")[0]
    return None if top in sys.stdlib_module_names or modules.has(top) else top


def own_imports(subject: Subject, expected: Expected) -> Faults:
    if not subject.is_whole:
        return
    modules = _Modules(subject, expected)
    importers: dict[str, list[str]] = {}
    for member, text in subject.sources.items():
        package = install_path(member).split("/")[:-1]
        # Parsing is slow, so it only confirms what a pattern has found.
        if not is_test_data(member) and _missing(_likely_imports(text), package, modules):
            for missing in _missing(_certain_imports(text), package, modules):
                importers.setdefault(missing, []).append(member)
    for missing, members in sorted(importers.items()):
        if not is_test_data(missing.replace(".", "/") + "/"):
            yield warning(members[0], f"imports {missing}, which the wheel lacks")
    for path, elf in subject.loadable.items():
        starts = [name for name in elf.python_exports if name.startswith("PyInit_")]
        if starts and re.search(r"\.(cpython-.*|abi3)\.so\Z", path) and not is_extension(path, elf):
            yield warning(path, f"cannot be imported under its name: it has only {some_of(starts)}")


_Import = tuple[str, list[str]]  # a module, with dots first if it is relative; the names from it


def _missing(imports: Iterable[_Import], package: list[str], modules: _Modules) -> set[str]:
    missing: set[str] = set()
    for module, names in imports:
        rest = module.lstrip(".")
        level = len(module) - len(rest)
        if level <= len(package):
            start = package[: len(package) - level + 1] if level else []
            missing.update(modules.lacks(".".join(filter(None, [*start, rest])), names))
    return missing


def _likely_imports(text: bytes) -> Iterator[_Import]:
    for source, names, module in _IMPORT.findall(text):
        words = re.findall(rb"\w+", re.sub(rb"\bas +\w+|#.*", b"", names))
        yield (source or module).decode(), [word.decode() for word in words]


def _certain_imports(text: bytes) -> Iterator[_Import]:
    """Those under no `if`, `try` or `with`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            waiting = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in waiting:
        if isinstance(node, ast.Import):
            yield from ((alias.name, []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names if alias.name != "*"]
            yield "." * node.level + (node.module or ""), names
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            waiting += node.body
