"""Running git on a repository without changing it, whoever owns it, and reading what it knows."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from manyforge.errors import UnfitEnvironment
from manyforge.files import disk_full
from manyforge.logs import Masker

GITLINK = 0o160000
GitConfig = tuple[tuple[str, str], ...]

# Set while a git hook runs, and then they would point every command at the hook's repository.
_LOCATION_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "WORK_TREE", "COMMON_DIR", "INDEX_FILE", "NAMESPACE", "PREFIX", "CONFIG"),
        *("OBJECT_DIRECTORY", "ALTERNATE_OBJECT_DIRECTORIES", "SHALLOW_FILE", "GRAFT_FILE"),
    )
)
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_PROTOCOL_FROM_USER": "0",
    "LC_ALL": "C",
}
_SETTINGS = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.file.allow=always",
    "submodule.recurse=false",
)


class GitError(UnfitEnvironment):
    """A git command failed."""


@dataclass(frozen=True)
class Git:
    """One repository. Its folders are named explicitly, which skips git's ownership check."""

    git_dir: Path
    top: Path
    settings: GitConfig = ()
    private: bool = False  # ours, so git may download into it what a partial clone lacks

    def run(self, *arguments: str, cwd: Path | None = None, feed: str = "") -> str:
        command = ["git", f"--git-dir={self.git_dir}", f"--work-tree={self.top}"]
        command += [word for setting in _SETTINGS for word in ("-c", setting)]
        done = subprocess.run(
            [*command, *arguments],
            cwd=cwd or self.top,
            env=self._environment(),
            input=os.fsencode(feed),
            capture_output=True,
            check=False,
        )
        if done.returncode:
            raise self._error(arguments[0], done.stderr)
        return os.fsdecode(done.stdout)

    def ask(self, *arguments: str) -> str | None:
        """Return a command's output, or None if it fails."""
        try:
            return self.run(*arguments).removesuffix("\n")
        except GitError:
            return None

    def records(self, *arguments: str, cwd: Path | None = None) -> list[str]:
        """Split the output of a command that was given `-z`."""
        return self.run(*arguments, cwd=cwd).split("\0")[:-1]

    def config(self, pattern: str, *source: str) -> GitConfig:
        found = self.ask("config", *source, "-z", "--get-regexp", pattern) or ""
        pairs = (record.partition("\n") for record in found.split("\0")[:-1])
        return tuple((key, value if separator else "true") for key, separator, value in pairs)

    def commit_of(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def _error(self, command: str, complaint: bytes) -> UnfitEnvironment:
        said = Masker().mask(" ".join(complaint.decode(errors="replace").split()))
        if "No space left on device" in said:
            return disk_full(self.top)
        return GitError(
            f"`git {command}` failed: {said}",
            next_step=f"see that `git status` and `git fsck` work in {self.top}",
        )

    @cached_property
    def common_dir(self) -> Path:
        """Where objects and tags are. A linked worktree shares it with the main one."""
        return self.top / self.run("rev-parse", "--git-common-dir").removesuffix("\n")

    @cached_property
    def object_format(self) -> str:
        return self.ask("config", "--local", "extensions.objectformat") or "sha1"

    def _environment(self) -> dict[str, str]:
        env = {
            name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES
        } | _VARIABLES
        if not self.private:
            env["GIT_NO_LAZY_FETCH"] = "1"
        # These may hold credentials, which a command line would show to every user.
        first = int(env.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(self.settings, first):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return env | {"GIT_CONFIG_COUNT": str(first + len(self.settings))}


def open_repository(git_dir: Path, top: Path) -> Git | None:
    """The repository at `git_dir`, if there is one and a git program to read it."""
    # Unlike pathlib's, these tests never raise.
    if not (os.path.exists(git_dir) and os.path.isdir(top) and shutil.which("git")):  # noqa: PTH110, PTH112
        return None
    real = Git(git_dir, top).ask("rev-parse", "--absolute-git-dir")
    if real is None:
        return None
    git = Git(Path(real), top)
    if sys.platform == "win32" or git.git_dir.stat().st_uid == os.geteuid():
        return git
    # git distrusts another user's repository because its settings can name programs to run.
    filters = git.config(r"^filter\..*\.(clean|smudge|process|required)$", "--local", "--includes")
    return replace(git, settings=tuple((key, "") for key, _ in filters))


def checkout_at(folder: Path) -> Git | None:
    return open_repository(folder / ".git", folder)


def top_of(folder: Path) -> Path | None:
    """Return the nearest folder, from this one upwards, that has a `.git`."""
    ceilings = os.environ.get("GIT_CEILING_DIRECTORIES", "").split(os.pathsep)
    for candidate in (folder, *folder.parents):
        if candidate != folder and str(candidate) in ceilings:
            break
        if os.path.lexists(candidate / ".git"):
            return candidate
    return None


def checkout_around(folder: Path) -> Git | None:
    top = top_of(folder)
    return checkout_at(top) if top else None


def new_repository(top: Path, object_format: str, settings: GitConfig) -> Git:
    top.mkdir(parents=True, exist_ok=True)
    git = Git(top / ".git", top, settings, private=True)
    chosen = [] if object_format == "sha1" else [f"--object-format={object_format}"]
    git.run("init", "--quiet", "--template=", *chosen)
    return git


def borrowing_repository(top: Path, origin: Git, settings: GitConfig) -> Git:
    """Make a repository that reads `origin`'s objects in place."""
    git = new_repository(top, origin.object_format, settings)
    alternates = git.git_dir / "objects/info/alternates"
    alternates.parent.mkdir(exist_ok=True)
    alternates.write_bytes(os.fsencode((origin.common_dir / "objects").as_posix()) + b"\n")
    return git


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
    """Return the tracked files in `folder`, by their path from there."""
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
