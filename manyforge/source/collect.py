# Paths are plain strings here: pathlib triples the time for very many files.
# ruff: noqa: PTH115, PTH208
"""Choosing the files of the source: by git, by walking a folder, and by `include`."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp

from manyforge.errors import UsageError
from manyforge.files import slashed
from manyforge.source import leftovers
from manyforge.source.as_committed import link_in_file, with_crlf, with_lf
from manyforge.source.checkout import check_out_submodule, submodules_of
from manyforge.source.git import (
    GITLINK,
    Git,
    GitEntry,
    Repository,
    checkout_around,
    checkout_at,
    read_changed,
    read_history,
    read_index,
    read_untracked,
)
from manyforge.source.members import (
    FILE,
    FOLDER,
    LINK,
    PROGRAM,
    Member,
    file_member,
    parents_of,
    unreadable,
)

_MOST_IGNORED = 10_000


@dataclass
class Collector:
    """Gathers members. A `prefix` is a folder's place among them: empty, or ending in a slash."""

    scratch: Path
    leave_out: tuple[str, ...]  # real paths, each ending in a slash
    members: dict[str, Member] = field(default_factory=dict)
    repositories: list[Repository] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # by git, and inside a package
    _compiled: dict[str, str] = field(default_factory=dict)  # untracked: name -> path
    _doubtful_folders: set[Path] = field(default_factory=set)

    def add_folder(self, folder: Path, prefix: str, git: Git | None) -> None:
        """Add what git tracks or would track there; without git, all but leftovers."""
        tracked = read_index(git, folder) if git else {}
        untracked = read_untracked(git, folder) if git else []
        # A folder that the repository around it ignores is no part of that repository.
        if git is None or not (tracked or untracked or git.top == folder):
            self._add_untracked(folder, prefix, self.walk(folder, tidy=True), {})
            return
        modes_count = git.ask("config", "--bool", "core.filemode") != "false"
        for path, entry in tracked.items():
            if entry.mode != GITLINK:
                self.add_file(f"{folder}/{path}", prefix + path, None if modes_count else entry)
        self._add_untracked(folder, prefix, untracked, tracked)
        self._undo_conversions(git, folder, prefix, tracked)
        in_packages = self._ignored_in_packages(git, folder, prefix)
        self.ignored += (prefix + path for path in islice(in_packages, _MOST_IGNORED))
        inner = "" if folder == git.top else f"{folder.relative_to(git.top).as_posix()}/"
        submodules = self._add_submodules(git, inner, prefix, tracked)
        self.repositories.append(
            Repository(
                git=git,
                prefix=prefix,
                inner=inner,
                history=read_history(git),
                tracked=tracked,
                changed=read_changed(git, folder, inner),
                submodules=submodules,
            )
        )

    def add_file(self, path: str, name: str, recorded: GitEntry | None = None) -> None:
        """Add a file or a link. What was deleted, and sockets and the like, are passed over."""
        if self.is_left_out(path):
            return
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise unreadable(path, error) from error
        if stat.S_ISLNK(mode):
            self.members[name] = Member(LINK, slashed(os.readlink(path)), origin=path)
        elif stat.S_ISREG(mode):
            executable = (recorded.mode if recorded else mode) & stat.S_IXUSR
            self.members[name] = file_member(path, PROGRAM if executable else FILE)

    def add_included(self, pattern: str, root: Path) -> bool:
        """Add what `pattern` names in `root`, following links. False if it names nothing."""
        matches = _matches(pattern, root)
        git = checkout_around(root) if matches else None
        # With a ref, what the checkout tracks must not stand in for what that commit lacks.
        tracked = read_index(git, root) if git else {}
        for match in matches:
            real = Path(os.path.realpath(match))
            name = match.relative_to(root).as_posix()
            if real.is_relative_to(root):
                if match.is_symlink() and name not in self.members and name not in tracked:
                    self.add_file(str(match), name)
                name = real.relative_to(root).as_posix()
            else:
                self._drop_links(name)
            paths = [f"/{path}" for path in self.walk(real)] if real.is_dir() else [""]
            for path in paths:
                member = (name + path).removeprefix("./")
                outside = not real.is_relative_to(root)
                if member not in self.members and (outside or member not in tracked):
                    self.add_file(f"{real}{path}", member)
        return bool(matches)

    def settle_leftovers(self) -> list[str]:
        """Add the compiled files that cannot be leftovers, and return the doubtful ones."""
        built = leftovers.may_be_built_from(self.members, self._compiled)
        for name in self._compiled.keys() - built:
            self.add_file(self._compiled[name], name)
        origins = [slashed(str(member.origin)) for member in self.members.values()]
        folders = (
            f"{folder.parent.name}/{folder.name}/"
            for folder in self._doubtful_folders
            if not any(origin.startswith(f"{slashed(folder)}/") for origin in origins)
        )
        return sorted([*(name for name in built if name not in self.members), *folders])

    def is_left_out(self, path: str) -> bool:
        return f"{slashed(path)}/".startswith(self.leave_out)

    def walk(self, root: Path, *, tidy: bool = False) -> Iterator[str]:
        """List the files and links in `root`, without git's own and without any wheelhouse."""
        pending = [""]
        while pending:
            folder = pending.pop()
            try:
                entries = list(os.scandir(root / folder))
            except OSError as error:
                raise unreadable(str(root / folder), error) from error
            for entry in entries:
                if entry.name == ".git" or self.is_left_out(entry.path):
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    yield folder + entry.name
                elif not (
                    self._is_leftover_folder(Path(entry.path), root)
                    if tidy
                    else leftovers.is_wheelhouse(Path(entry.path))
                ):
                    pending.append(f"{folder}{entry.name}/")

    def _undo_conversions(
        self, git: Git, folder: Path, prefix: str, tracked: Mapping[str, GitEntry]
    ) -> None:
        members = self.members
        for name in members.keys() & (prefix + path for path in with_crlf(git, folder)):
            members[name] = with_lf(members[name], self.scratch)
        if git.ask("config", "--bool", "core.symlinks") == "false":
            links = (prefix + path for path, entry in tracked.items() if entry.mode == LINK)
            members.update({name: link_in_file(members[name]) for name in links if name in members})

    def _ignored_in_packages(self, git: Git, folder: Path, prefix: str) -> Iterator[str]:
        """List git-ignored files in packages. `lib/` or `*.cubin` easily catches some."""
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        for entry in git.records("ls-files", "-z", *options, cwd=folder):
            path = entry.removesuffix("/")
            if not any(
                f"{prefix}{parent}/__init__.py" in self.members for parent in parents_of(path)
            ):
                continue
            if path == entry:
                yield path
            elif not leftovers.is_leftover_folder(folder / path, folder):
                # Unlike `walk`, this passes over what cannot be read: the build does not need it.
                found = (file for file in (folder / path).rglob("*") if file.is_file())
                yield from (file.relative_to(folder).as_posix() for file in found)

    def _is_leftover_folder(self, folder: Path, project: Path) -> bool:
        is_leftover = leftovers.is_leftover_folder(folder, project)
        if is_leftover and leftovers.may_be_package_data(folder):
            self._doubtful_folders.add(folder)
        return is_leftover

    def _drop_links(self, name: str) -> None:
        for place in (name, *parents_of(name)):
            if place in self.members and self.members[place].mode == LINK:
                del self.members[place]

    def _add_untracked(
        self, folder: Path, prefix: str, paths: Iterable[str], tracked: Mapping[str, GitEntry]
    ) -> None:
        with_tracked = {parent for path in tracked for parent in parents_of(path)}
        own_output = leftovers.is_wheelhouse(folder)

        @cache
        def is_leftover(inner: str) -> bool:
            if not inner or inner in with_tracked:
                return False
            return is_leftover(inner.rpartition("/")[0]) or self._is_leftover_folder(
                folder / inner, folder
            )

        for path in paths:
            inner, _, name = path.rpartition("/")
            if is_leftover(inner) or leftovers.is_leftover_file(name):
                continue
            if not name:  # git lists a repository inside this one as a folder
                if not self.is_left_out(f"{folder}/{inner}"):
                    self.add_folder(folder / inner, prefix + path, checkout_at(folder / inner))
            elif leftovers.is_compiled(name):
                self._compiled[prefix + path] = f"{folder}/{path}"
            elif not (
                (own_output and leftovers.is_wheelhouse_file(path))
                or leftovers.is_log(f"{folder}/{path}", prefix + path)
            ):
                self.add_file(f"{folder}/{path}", prefix + path)

    def _add_submodules(
        self, git: Git, inner: str, prefix: str, tracked: Mapping[str, GitEntry]
    ) -> dict[str, str]:
        commits = {
            inner + path: entry.id for path, entry in tracked.items() if entry.mode == GITLINK
        }
        known = {submodule.path: submodule for submodule in submodules_of(git, commits, git)}
        for path in commits:
            folder, name = git.top / path, prefix + path.removeprefix(inner)
            if folder.is_symlink() or folder.is_file():
                self.add_file(str(folder), name)
                continue
            self.members[name] = Member(FOLDER)
            fetched = folder.is_dir() and set(os.listdir(folder)) - {".git"}
            if not fetched:
                if path not in known or not known[path].wanted:
                    continue
                folder = Path(mkdtemp(dir=self.scratch))
                check_out_submodule(known[path], git, folder)
            self.add_folder(folder, f"{name}/", checkout_at(folder))
        return {submodule.name: path.removeprefix(inner) for path, submodule in known.items()}


def _matches(pattern: str, root: Path) -> Sequence[Path]:
    parts = PurePosixPath(pattern).parts
    if not parts or parts[0].startswith("/") or ".." in parts:
        raise UsageError(
            f"`include` has '{pattern}', which is not a path inside the project",
            next_step="write it relative to the project's folder; to bring in something from "
            "outside, link to it from the project and include the link",
        )
    if os.path.lexists(root / pattern):  # a name may hold brackets
        found = [root / pattern]
    else:
        try:
            found = sorted(root.glob(pattern))
        except ValueError as error:
            raise UsageError(
                f"`include` has '{pattern}', which is not a valid pattern: {error}",
                next_step="write `**` as a whole part of the path, as in `generated/**/*.h`",
            ) from error
    return [path for path in found if ".git" not in path.relative_to(root).parts]
