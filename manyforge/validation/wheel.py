"""What a trial needs to know of one wheel: whom it serves, what to import and what to load."""

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name
from packaging.version import Version

from manyforge.guest.validate_order import Library
from manyforge.plan.job import python_tag
from manyforge.wheels.contents import WheelContents, read_contents
from manyforge.wheels.names import parse_wheel_name
from manyforge.wheels.wheel import install_path

# Packed by accident in many wheels, and never imported by their users.
_STRAYS = frozenset(
    {"benchmark", "benchmarks", "build", "conftest", "doc", "docs", "example", "examples"}
    | {"scripts", "setup", "test", "tests", "third_party"}
)
_DEEPEST_PACKAGE = 3  # as in vendor/product/plugin; what lies deeper in bare folders is data


@dataclass(frozen=True, kw_only=True)
class Wheel:
    path: Path
    contents: WheelContents = field(compare=False)
    files: tuple[str, ...] = field(compare=False)  # below site-packages

    @property
    def name(self) -> str:
        return canonicalize_name(self.contents.name)

    @property
    def tags(self) -> list[Tag]:
        return [Tag(*tag.split("-")) for tag in self.contents.tags]

    @property
    def version(self) -> Version:
        return Version(parse_wheel_name(self.path.name).version)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """Those that a plain install may bring: extras are left out."""
        return tuple(
            requirement
            for requirement in parse_requirements(self.contents.requires_dist)
            if "extra" not in str(requirement.marker)
        )

    @property
    def required_names(self) -> frozenset[str]:
        return frozenset(canonicalize_name(requirement.name) for requirement in self.requirements)

    def serves(self, python: str) -> bool:
        major, minor = map(int, python.rstrip("t").split("."))
        abi = python_tag(python)
        accepted = {
            (tag.interpreter, tag.abi)
            for tags in (
                cpython_tags((major, minor), [abi + "m" if minor < 8 else abi], ["any"]),
                compatible_tags((major, minor), abi.rstrip("t"), ["any"]),
            )
            for tag in tags
        }
        own = {(tag.interpreter, tag.abi) for tag in self.tags}
        try:
            allowed = SpecifierSet(self.contents.requires_python or "")
        except InvalidSpecifier:  # installers ignore it too
            allowed = SpecifierSet()
        releases = (f"{major}.{minor}.0", f"{major}.{minor}.99")
        return bool(own & accepted) and any(release in allowed for release in releases)

    def modules(self) -> dict[str, str]:
        """What users import, with its file: in a shared namespace, this wheel's part only."""
        files, found = set(self.files), {}
        for name in self.contents.top_level:
            parts = name.split(".")
            if _STRAYS.intersection(parts) or len(parts) > _DEEPEST_PACKAGE:
                continue
            # Loose files in a bare folder are more often scripts than modules.
            if (package := "/".join([*parts, "__init__.py"])) in files:
                found[name] = package
            elif f"{name}.py" in files and not name.startswith("_"):
                found[name] = f"{name}.py"
        return found

    def top_level(self) -> set[str]:
        return {name.partition(".")[0] for name in self.contents.top_level} - _STRAYS

    def libraries(self) -> list[Library]:
        return [
            Library(
                path=library.path,
                module=_dotted_name(library.path) if library.has_pyinit else None,
                users=self._users_of(library.path),
            )
            for library in self.contents.libraries
        ]

    def _users_of(self, path: str) -> list[str]:
        names = {
            library.path: {PurePosixPath(library.path).name, library.soname}
            for library in self.contents.libraries
        }
        chain = [path]
        for used in chain:
            chain += [
                library.path
                for library in self.contents.libraries
                if library.path not in chain and names[used] & set(library.needed)
            ]
        return chain[:0:-1]


def open_wheel(path: Path) -> Wheel:
    contents = read_contents(path)
    with zipfile.ZipFile(path) as archive:
        files = tuple(map(install_path, archive.namelist()))
    return Wheel(path=path, contents=contents, files=files)


def open_wheels(paths: Iterable[Path]) -> list[Wheel]:
    return [open_wheel(path) for path in paths if path.suffix == ".whl"]


def parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            yield Requirement(line)
        except InvalidRequirement:  # the installer will say what is wrong with it
            continue


def outside_libraries(wheels: Sequence[Wheel], beside: Sequence[Wheel]) -> set[str]:
    """What these wheels link, and neither they nor the wheels beside them hold."""
    held = {
        name
        for wheel in (*wheels, *beside)
        for library in wheel.contents.libraries
        for name in (library.soname, PurePosixPath(library.path).name)
    }
    return {name for wheel in wheels for name in wheel.contents.outside_libraries} - held


def _dotted_name(path: str) -> str | None:
    *folders, last = path.split("/")
    parts = [*folders, last.partition(".")[0]]
    return ".".join(parts) if all(map(str.isidentifier, parts)) else None
