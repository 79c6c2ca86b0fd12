"""What git knows of a folder, as far as a build can depend on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from manyforge.source.git import Git

GITLINK = 0o160000


class GitEntry(NamedTuple):
    mode: int
    id: str


@dataclass(frozen=True, kw_only=True)
class History:
    commit: str | None  # None before the first commit
    time: int | None
    tags: tuple[tuple[str, str], ...]  # full name and object, of those that the commit reaches
    shallow: tuple[str, ...]  # where a shallow clone's history ends


@dataclass(frozen=True, kw_only=True)
class Repository:
    """A repository, or one folder of it, that gets a `.git` in the packed source."""

    git: Git
    prefix: str  # its place in the packed source: "" or "third_party/lib/"
    inner: str  # the folder's place in the repository: "" or "examples/layered/"
    history: History
    tracked: Mapping[str, GitEntry]
    changed: frozenset[str]  # tracked files that differ from the commit
    submodules: Mapping[str, str]  # name -> path


def read_index(git: Git, folder: Path) -> dict[str, GitEntry]:
    """The tracked files in `folder`, by their path from there."""
    entries = {}
    for record in git.records("ls-files", "-z", "--stage", cwd=folder):
        details, _, path = record.partition("\t")
        mode, object_id, _ = details.split()
        entries[path] = GitEntry(int(mode, 8), object_id)
    return entries


def read_untracked(git: Git, folder: Path) -> list[str]:
    return git.records("ls-files", "-z", "--others", "--exclude-standard", cwd=folder)


def read_changed(git: Git, folder: Path, inner: str) -> frozenset[str]:
    options = ("--untracked-files=no", "--no-renames", "--ignore-submodules=all")
    records = git.records("status", "--porcelain", "-z", *options, "--", ".", cwd=folder)
    return frozenset(record[3:].removeprefix(inner) for record in records)


def read_history(git: Git) -> History:
    commit = git.commit_of("HEAD")
    if commit is None:
        return History(commit=None, time=None, tags=(), shallow=())
    time = git.run("rev-list", "--max-count=1", "--timestamp", commit, "--").split()[0]
    tags = git.run(
        "for-each-ref", f"--merged={commit}", "--format=%(refname) %(objectname)", "refs/tags"
    )
    shallow: set[str] = set()
    if (ends := git.common_dir / "shallow").exists():
        roots = git.run("rev-list", "--max-parents=0", commit, "--")
        shallow = set(ends.read_text().split()) & set(roots.split())
    pairs = (line.partition(" ") for line in tags.split("\n")[:-1])
    return History(
        commit=commit,
        time=int(time),
        tags=tuple(sorted((name, object_id) for name, _, object_id in pairs)),
        shallow=tuple(sorted(shallow)),
    )
