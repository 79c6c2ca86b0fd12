"""Checks that each file is the real thing, is there once, and can be started."""

import posixpath
import re
from collections import defaultdict

from rich.filesize import decimal

from manyforge.binaries.elf import has_library_name
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.errors import some_of
from manyforge.model.expected import Expected
from manyforge.wheels.mending import is_usual_loader, script_problem
from manyforge.wheels.wheel import data_scheme, install_path, is_test_data

_STRAYS = re.compile(r"(tests?|docs?|examples?|benchmarks?|build|scripts)/|(setup|conftest)\.py\Z")


def stand_ins(subject: Subject, _expected: Expected) -> Faults:
    for path, clause in subject.stand_ins.items():
        # An empty library is sometimes packed to get a platform tag.
        is_meant = is_test_data(path) or re.search("dummy|placeholder|empty", path)
        yield (warning if is_meant else error)(path, clause)
    for path, elf in subject.binaries.items():
        if elf.kind == "object" and re.search(r"\.so(\.\d+)*\Z", path):
            fault = warning if is_test_data(path) or "debug" in path.lower() else error
            yield fault(path, "is an object file or debug data, and cannot be loaded as a library")


def empty_wheel(subject: Subject, expected: Expected) -> Faults:
    if subject.dist_info is None or not subject.is_whole:
        return
    paths = [path for path in subject.members if not path.startswith(f"{subject.dist_info}/")]
    if paths:
        return
    cure = "tell the back end where the packages are"
    if not subject.requires_dist:
        yield error("", f"installs no file and requires nothing; {cure}")
    elif not (subject.requires_a_relative or expected.siblings):
        # A wheel of nothing but requirements has no package in its source.
        inits = (path for path in expected.source_files if path.endswith("/__init__.py"))
        if found := [path for path in inits if not (is_test_data(path) or _STRAYS.match(path))]:
            package = posixpath.dirname(min(found, key=len))
            yield error(
                "", f"installs no file, though the source has the package {package}; {cure}"
            )


def programs(subject: Subject, _expected: Expected) -> Faults:
    for path, elf in subject.loadable.items():
        if elf.kind != "program" or is_test_data(path):
            continue
        if elf.loader and not is_usual_loader(elf.loader):
            yield error(path, f"is started by {elf.loader}, which only the build machine has")
        if not subject.members[path].is_executable:
            yield warning(path, "is a program, but is not marked as executable")
    for path, line in () if subject.is_for_windows else subject.first_lines.items():
        if problem := script_problem(line):
            yield (error if data_scheme(path) == "scripts" else warning)(path, problem)


def duplicate_libraries(subject: Subject, _expected: Expected) -> Faults:
    copies: dict[tuple[int, int | None], list[str]] = defaultdict(list)
    for path, elf in sorted(subject.loadable.items()) if subject.kind == "wheel" else ():
        if elf.kind == "library" and has_library_name(path):
            copies[subject.members[path].fingerprint].append(path)
    for (size, _), (first, *others) in copies.items():
        if others:
            folder = posixpath.dirname(first) + "/"
            names = some_of([other.removeprefix(folder) for other in others])
            yield warning(
                first,
                f"is also there as {names}, which wastes {decimal(size * len(others))}"
                " and lets a process load it twice",
            )


def stray_files(subject: Subject, _expected: Expected) -> Faults:
    paths = map(install_path, subject.members) if subject.name else ()
    for stray in sorted({found[0] for path in paths if (found := _STRAYS.match(path))}):
        if subject.name and stray.rstrip("/") != subject.name.name.lower():
            yield warning(
                stray, "goes to the top of site-packages, where other wheels overwrite it"
            )
