"""What could not be read, and the checks that cannot judge a file."""

import re
from collections.abc import Iterator

from manyforge.checks import other_systems
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.expected import Expected
from manyforge.wheels.wheel import is_test_data

_IS_LOADED = re.compile(r".*\.(so(\.\d+)*|pyd|dll|dylib|exe)|.*/[^./]*", re.IGNORECASE)


def binary_structure(subject: Subject, _expected: Expected) -> Faults:
    for path, problem in subject.bad_foreign.items():
        # An archiver of macOS keeps a file's attributes under `._` and its name.
        is_used = _IS_LOADED.fullmatch(path) and not is_test_data(path) and "/._" not in f"/{path}"
        yield (error if is_used else warning)(path, f"cannot be loaded: {problem}")


def unread_binaries(subject: Subject, _expected: Expected) -> Faults:
    for path, kind in subject.unread.items():
        yield warning(path, f"is {kind}, and was not checked")


def not_checked(subject: Subject) -> Iterator[str]:
    """The checks that would apply to the file, but read only Linux's or glibc's binaries."""
    foreign = other_systems.in_use(subject).values()
    if foreign and subject.name and "abi3" in subject.name.abis:
        yield "stable-abi"
    if any(other_systems.is_of_a_framework(name) for binary in foreign for name in binary.needed):
        yield from ("torch-requirement", "torch-abi")
    if any(binary.kind == "library" for binary in foreign):
        yield from ("arithmetic-mode", "runtime-symbols", "bundled-driver", "bundled-framework")
    if subject.loadable and not any(
        platform.startswith("manylinux") for platform in subject.platforms
    ):
        yield "symbol-versions"
