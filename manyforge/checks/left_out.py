"""The check that a wheel has the parts of its packages that are in the source, and that it uses."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator

from manyforge.checks.siblings import sibling_files
from manyforge.checks.subject import Fault, Faults, Subject, warning
from manyforge.model.expected import Expected
from manyforge.wheels.wheel import install_path, is_test_data

_INIT = "/__init__.py"
_BUILD_FILES = ("setup.py", "pyproject.toml")  # a folder with one is another stage's
_NOT_FOR_USERS = re.compile(r"/(examples?|docs?|benchmarks?|third_?party|3rdparty)/")
_NEVER_READ = re.compile(r".*(\.(pyi?|pyx|pxd|in|md|rst)|/CMakeLists\.txt|/\.[^/]*)")
_STRING = re.compile(rb"""["']([\w./+-]+)["']|\}([\w./+-]+)["']""")
_ABOUT_A_PATH = re.compile(rb"__file__|__path__|[Pp]ath|_dir|DIR|files\(|resource|/ [\"']")


def left_out_files(subject: Subject, expected: Expected) -> Faults:
    if not (expected.source_files and subject.name and subject.is_whole):
        return
    own = set(map(install_path, subject.members))
    held = own | sibling_files(expected)
    missing: set[str] = set()
    for package in _outermost(_packages(own)):
        source = _source_of(package, own, {*expected.source_files, *expected.ignored_files})
        missing.update(path for path in source - held if _is_for_users(path, source))
    files, folders = _named_in(subject) if missing else (set(), set())
    named = "is in the source and the wheel's code names it, but it is not in the wheel"

    def fault(path: str, clause: str) -> Fault:
        is_ignored = any(f"/{path}" in f"/{ignored}" for ignored in expected.ignored_files)
        return warning(path, clause + "; git ignores it, so name it in `include`" * is_ignored)

    for folder in _outermost(_folders(missing) - _folders(held)):
        is_package = folder + _INIT in missing
        if is_package or posixpath.basename(folder) in folders:
            clause = "is a package in the source, but is not in the wheel" if is_package else named
            yield fault(f"{folder}/", clause)
            missing = {path for path in missing if not path.startswith(f"{folder}/")}
    yield from (fault(path, named) for path in sorted(missing) if _is_used(path, files))


def _is_used(path: str, files: Collection[str]) -> bool:
    return posixpath.basename(path) in files and not _NEVER_READ.fullmatch(path)


def _packages(paths: Iterable[str]) -> set[str]:
    return {path.removesuffix(_INIT) for path in paths if path.endswith(_INIT)}


def _parents(path: str) -> Iterator[str]:
    return (path[: slash.start()] for slash in re.finditer("/", path))


def _folders(paths: Iterable[str]) -> set[str]:
    return {folder for path in paths for folder in _parents(path)}


def _outermost(folders: set[str]) -> list[str]:
    return sorted(folder for folder in folders if folders.isdisjoint(_parents(folder)))


def _source_of(package: str, own: set[str], source: Collection[str]) -> set[str]:
    """The files of the source folder that is most like the package, as they would be installed."""
    roots = [
        folder.removesuffix(package)
        for folder in _packages(source)
        if f"/{folder}".endswith(f"/{package}")
    ]
    found = (
        {path.removeprefix(root) for path in source if path.startswith(f"{root}{package}/")}
        for root in sorted(roots)
    )
    return max(found, key=lambda paths: (len(paths & own), -len(paths)), default=set())


def _is_for_users(path: str, source: set[str]) -> bool:
    inner = [folder for folder in _parents(path) if "/" in folder]
    is_a_stages = any(f"{folder}/{file}" in source for folder in inner for file in _BUILD_FILES)
    return not (is_a_stages or is_test_data(path) or _NOT_FOR_USERS.search(path))


def _named_in(subject: Subject) -> tuple[set[str], set[str]]:
    """The file names that the wheel's code has as strings or includes, and the folder names."""
    files = {
        posixpath.basename(include.header) for some in subject.includes.values() for include in some
    }
    folders: set[str] = set()
    for line in (line for text in subject.sources.values() for line in text.splitlines()):
        for whole, ending in _STRING.findall(line):
            parts = (whole or ending).decode().split("/")
            if "." in parts[-1]:
                files.add(parts[-1])
            if _ABOUT_A_PATH.search(line):
                folders.update(parts)
    return files, folders
