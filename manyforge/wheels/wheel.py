"""An open wheel, where its files get installed, and what their search paths mean there."""

import posixpath
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from manyforge.wheels.archive import bad_archive, files_of, is_unsafe, open_zip, read_small
from manyforge.wheels.dist_info import Headers
from manyforge.wheels.names import WheelName, parse_wheel_name

# An environment's root, seen from its site-packages.
PREFIX = "../../.."
_SCHEMES = {
    "purelib": "",
    "platlib": "",
    "scripts": f"{PREFIX}/bin/",
    "headers": f"{PREFIX}/include/",
    "data": f"{PREFIX}/",
}
_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|\Z)")


@dataclass(frozen=True, kw_only=True)
class Wheel:
    path: Path
    name: WheelName
    archive: zipfile.ZipFile
    members: Mapping[str, zipfile.ZipInfo]  # files only
    dist_info: str

    def read(self, file: str) -> bytes:
        """A file of the dist-info folder."""
        entry = self.members.get(f"{self.dist_info}/{file}")
        if entry is None:
            raise bad_archive(f"{self.path.name} has no {self.dist_info}/{file}")
        return read_small(self.archive, entry)

    def entry_points(self) -> bytes:
        has_any = f"{self.dist_info}/entry_points.txt" in self.members
        return self.read("entry_points.txt") if has_any else b""

    def headers(self, file: str) -> Headers:
        return Headers.parse(self.read(file))


@contextmanager
def open_wheel(path: Path) -> Iterator[Wheel]:
    name = parse_wheel_name(path.name)
    with open_zip(path) as archive:
        members: dict[str, zipfile.ZipInfo] = {}
        for entry in files_of(archive):
            if is_unsafe(entry.filename):
                raise bad_archive(f'{path.name} has a member outside itself: "{entry.filename}"')
            if members.setdefault(entry.filename, entry) is not entry:
                raise bad_archive(f'{path.name} has two members named "{entry.filename}"')
        folders = top_folders(members, ".dist-info")
        if len(folders) != 1:
            raise bad_archive(f"{path.name} has {len(folders)} .dist-info folders, not one")
        yield Wheel(path=path, name=name, archive=archive, members=members, dist_info=folders[0])


def top_folders(members: Iterable[str], suffix: str) -> list[str]:
    tops = {member.partition("/")[0] for member in members if "/" in member}
    return sorted(top for top in tops if top.endswith(suffix))


def data_scheme(member: str) -> str | None:
    """`a-1.data/scripts/run` -> `scripts`."""
    parts = member.split("/", 2)
    in_data = len(parts) == 3 and parts[0].endswith(".data") and parts[1] in _SCHEMES
    return parts[1] if in_data else None


def install_path(member: str) -> str:
    """Where a member is installed, seen from the site-packages of a virtual environment."""
    scheme = data_scheme(member)
    return _SCHEMES[scheme] + member.split("/", 2)[2] if scheme else member


def is_portable(entry: str) -> bool:
    """Any other entry names a folder of the build machine, or depends on the working directory."""
    return bool(_ORIGIN.match(entry))


def expand(entry: str, file: str) -> str:
    """The folder that an entry in `file` stands for."""
    origin = posixpath.dirname(file) or "."
    return posixpath.normpath(_ORIGIN.sub(lambda _: origin, entry))


def entries_to(folder: str, file: str, pythons: Sequence[str]) -> list[str]:
    """Entries that lead `file` to `folder`; both are seen from site-packages.

    The way from an environment's bin or lib into its site-packages depends on the interpreter.
    """
    from_outside = file.startswith(PREFIX) and not folder.startswith(PREFIX)
    entries = []
    for python in pythons if from_outside else pythons[:1]:
        site = f"/environment/lib/python{python}/site-packages"
        way = posixpath.relpath(f"{site}/{folder}", f"{site}/{posixpath.dirname(file)}")
        entries.append("$ORIGIN" if way == "." else f"$ORIGIN/{way}")
    return entries


def is_test_data(path: str) -> bool:
    """Tests hold broken files on purpose."""
    return bool(re.search(r"(^|/)_?(tests?|testing|test_?data|fixtures)/", path))
