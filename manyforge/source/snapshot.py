"""The source at one moment: a digest at once, and a tar when a job needs one."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from manyforge.client_files import cache_folder
from manyforge.errors import UsageError, some_of
from manyforge.files import disk_full, is_disk_full, slashed
from manyforge.source.collect import Collector
from manyforge.source.git import GITLINK, Repository, checkout_around, top_of
from manyforge.source.gitdir import git_members
from manyforge.source.links import settle_links
from manyforge.source.members import FILE, PROGRAM, Member, write_tar
from manyforge.source.times import file_times
from manyforge.source.versions import VersionDoubt, version_doubt
from manyforge.wheels.stand_ins import LFS_POINTER_SIZES, is_lfs_pointer

# 2 January 1980: the first day that a zip file can record in every time zone.
EARLIEST_EPOCH = 315_619_200
_LATEST_EPOCH = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    digest: str
    commit: str | None
    epoch: int
    warnings: tuple[str, ...]
    version_doubt: VersionDoubt | None
    members: Mapping[str, Member] = field(repr=False)
    repositories: tuple[Repository, ...] = field(repr=False)
    included: tuple[str, ...] = field(repr=False)  # members that only `include` brought in

    @cached_property
    def files_digest(self) -> str:
        """A digest without `include`d files, and so the same in every shard of a run."""
        own = self.members.keys() - self.included
        return _digest({name: self.members[name] for name in own}, (), (), epoch=0)

    ignored: tuple[str, ...] = field(repr=False)  # files inside packages that git keeps out

    def pack(self, target: Path) -> None:
        """Write the tar that `digest` stands for, or fail and write nothing."""
        heads = {repository.prefix: repository.history.commit for repository in self.repositories}
        members = dict(self.members)
        times = file_times(self.members, self.repositories)
        with TemporaryDirectory(prefix="manyforge-pack-") as scratch:
            try:
                for repository in self.repositories:
                    members |= git_members(
                        repository,
                        self.members,
                        heads=heads,
                        ignored=list(self.included),
                        times=times,
                        scratch=Path(scratch),
                    )
            except OSError as error:
                if is_disk_full(error):
                    raise disk_full(Path(scratch).parent) from error
                raise
            write_tar(members, target, times)


@contextmanager
def take_snapshot(
    tree: Path,
    *,
    include: Sequence[str] = (),
    leave_out: Sequence[Path] = (),
    include_from: Path | None = None,
) -> Iterator[Snapshot]:
    """Read the source in `tree`. `include` is looked up in `include_from`, if that is given."""
    tree = tree.resolve()
    checkout = include_from.resolve() if include_from else tree
    chosen_epoch = _chosen_epoch()
    with TemporaryDirectory(prefix="manyforge-source-") as scratch:
        private = Path(scratch).resolve()
        collector = Collector(private, _left_out(leave_out, tree, checkout, private))
        git = checkout_around(tree)
        collector.add_folder(tree, "", git)
        warnings = [] if git else _unread_repository(tree)

        chosen_by_git = set(collector.members)
        for pattern in dict.fromkeys(include):
            if not collector.add_included(pattern, checkout):
                warnings.append(f"`include` has '{pattern}', which matches nothing in {checkout}")
        warnings += settle_links(collector, tree, git)
        warnings += _left_behind(collector.settle_leftovers())
        members, repositories = collector.members, collector.repositories
        doubt = version_doubt(members, repositories)
        warnings += ([doubt.problem] if doubt else []) + _pointers(members)

        own = next(
            (repository.history for repository in repositories if not repository.prefix), None
        )
        epoch = min(max(EARLIEST_EPOCH, (own and own.time) or 0), _LATEST_EPOCH)
        epoch = epoch if chosen_epoch is None else chosen_epoch
        included = tuple(sorted(members.keys() - chosen_by_git))
        yield Snapshot(
            digest=_digest(members, repositories, included, epoch),
            commit=own.commit if own else None,
            epoch=epoch,
            warnings=tuple(warnings),
            version_doubt=doubt,
            members=members,
            repositories=tuple(repositories),
            included=included,
            ignored=tuple(sorted(set(collector.ignored) - members.keys())),
        )


def _left_out(folders: Sequence[Path], tree: Path, checkout: Path, ours: Path) -> tuple[str, ...]:
    """List the folders to leave out. Our cache is one, as CI wants it inside the checkout."""
    real = [folder.resolve() for folder in (*folders, cache_folder())]
    real += [tree / path.relative_to(checkout) for path in real if path.is_relative_to(checkout)]
    needed = (tree, checkout, ours)
    return tuple(
        f"{slashed(path)}/"
        for path in real
        if not any(folder.is_relative_to(path) for folder in needed)
    )


def _unread_repository(tree: Path) -> list[str]:
    top = top_of(tree)
    if top is None:
        return []
    why = "git cannot read it" if shutil.which("git") else "git is not installed"
    return [
        f"{top} has a `.git`, but {why}: the build gets the folder's files, also ignored ones, "
        "and no commit, tags or missing submodules"
    ]


def _left_behind(names: Sequence[str]) -> list[str]:
    message = (
        f"the build does not get what looks left over from another: {some_of(names)}; "
        "name in `include` what is ready-made, and delete the rest or have git ignore it"
    )
    return [message] if names else []


def _pointers(members: Mapping[str, Member]) -> list[str]:
    """Warn of Git LFS pointers. A build can embed one where no check would find it."""
    names = [
        name
        for name, member in sorted(members.items())
        if member.mode in (FILE, PROGRAM)
        and member.size in LFS_POINTER_SIZES
        and is_lfs_pointer(Path(str(member.origin)).read_bytes())
    ]
    message = f"the checkout has Git LFS pointers for {some_of(names)}: run `git lfs pull`"
    return [message] if names else []


def _chosen_epoch() -> int | None:
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if not text:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= _LATEST_EPOCH):
        raise UsageError(
            f"SOURCE_DATE_EPOCH is '{text}', which is not a time in seconds since 1970",
            next_step="set it as `git log -1 --format=%ct` prints it, or unset it",
        )
    return int(text)


def _digest(
    members: Mapping[str, Member],
    repositories: Sequence[Repository],
    included: tuple[str, ...],
    epoch: int,
) -> str:
    """Digest all that `pack` writes, except the order of uncommitted files' times."""
    digest = hashlib.sha256(ascii(("source", 1, epoch, included)).encode())
    for name in sorted(members):
        digest.update(ascii((name, members[name].mode, members[name].content)).encode())
    for repository in sorted(repositories, key=lambda repository: repository.prefix):
        tracked = sorted(
            (path, entry.id * (entry.mode == GITLINK)) for path, entry in repository.tracked.items()
        )
        state = (tracked, sorted(repository.changed), sorted(repository.submodules.items()))
        digest.update(
            ascii((repository.prefix, repository.inner, repository.history, state)).encode()
        )
    return digest.hexdigest()
