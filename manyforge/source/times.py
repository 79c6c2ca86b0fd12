"""Modification times for the copy: fixed ones, in the order in which the files were last changed.

make, Cython and their like keep a generated file unless its source is newer, so the order matters.
For committed files it comes from the history, and so is the same in every full clone.
"""

import math
import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate

from manyforge.source.git import GitError, Repository
from manyforge.source.members import Member, parents_of

# Not the commit's date, which may lie in the future, where ninja and meson refuse to work.
OLDEST_TIME = 1_500_000_000
_COMMITS_READ = 1000


def _last_changes(repository: Repository) -> dict[str, int]:
    """For each path that a recent commit changed, a number that grows with later commits."""
    git, head = repository.git, repository.history.commit
    if head is None:
        return {}
    listed = git.run("rev-list", "--first-parent", "--parents", f"-{_COMMITS_READ}", head, "--")
    pairs = [line.split()[:2] for line in reversed(listed.splitlines())]
    numbers = {pair[0]: number for number, pair in enumerate(pairs, 1)}
    feed = "".join(f"{' '.join(pair)}\n" for pair in pairs)
    options = ("--stdin", "-r", "-z", "--name-only", "--no-renames")
    changes, number = {}, 0
    with suppress(GitError):  # a partial clone may lack older trees
        for record in git.run("diff-tree", *options, feed=feed).split("\0"):
            if record in numbers:
                number = numbers[record]
            elif record.startswith(repository.inner):
                changes[record.removeprefix(repository.inner)] = number
    return changes


def _modified(member: Member) -> int:
    with suppress(OSError):
        if isinstance(member.origin, str):
            return os.lstat(member.origin).st_mtime_ns
    return 0


def _committed_order(
    members: Mapping[str, Member], repositories: Sequence[Repository]
) -> dict[str, int]:
    """A submodule's files all changed with the commit that moved it."""
    changes = next((_last_changes(one) for one in repositories if not one.prefix), {})
    order = {}
    for one in repositories:
        places = (one.prefix.rstrip("/"), *parents_of(one.prefix.rstrip("/")))
        moved = max(changes.get(place, 0) for place in places)
        for path in one.tracked.keys() - one.changed:
            if one.prefix + path in members:
                order[one.prefix + path] = moved if one.prefix else changes.get(path, 0)
    return order


def file_times(members: Mapping[str, Member], repositories: Sequence[Repository]) -> dict[str, int]:
    """Edited files come last. An untracked one comes before each that is not older on disk."""
    committed = _committed_order(members, repositories)
    edited = {one.prefix + path for one in repositories for path in one.changed}
    keys: dict[str, tuple[float, ...]] = {name: (at, math.inf) for name, at in committed.items()}
    if others := members.keys() - committed.keys():
        on_disk = sorted((_modified(members[name]), at) for name, at in committed.items())
        # From each of those on, the earliest place in the history.
        earliest = [*accumulate((at for _, at in reversed(on_disk)), min, initial=math.inf)][::-1]
        for name in others:
            modified = _modified(members[name])
            first_newer = bisect_left(on_disk, (modified, -1))
            # Where times are equal, the edited file is the newer one.
            keys[name] = (
                (math.inf, modified, 1) if name in edited else (earliest[first_newer], modified)
            )
    ranks = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    return {name: OLDEST_TIME + ranks[key] for name, key in keys.items()}
