"""The folder to build: the project as it is, or as it was at a branch, tag or commit."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.source.checkout import check_out
from manyforge.source.git import Git, checkout_around

_WHERE = "`--ref` (also read from MANYFORGE_REF and TARGET_BRANCH)"


@contextmanager
def source_tree(project: Path, ref: str | None) -> Iterator[Path]:
    """Yield `project`, or with `ref` the same folder in a private checkout."""
    if not ref:
        yield project
        return
    if not shutil.which("git"):
        raise UnfitEnvironment(
            f"cannot check out '{ref}': git is not installed",
            next_step=f"install git, or leave out {_WHERE}",
        )
    folder = project.resolve()
    git = checkout_around(folder)
    if git is None:
        raise UsageError(
            f"cannot check out '{ref}': {project} is not in a git repository",
            next_step=f"build from a clone, or leave out {_WHERE}",
        )
    commit = _resolve(git, ref)
    inner = folder.relative_to(git.top)
    with TemporaryDirectory(prefix="manyforge-ref-") as scratch:
        top = Path(scratch).resolve() / (git.top.name or "project")
        check_out(git, commit, top, within=inner.as_posix())
        if not (top / inner).is_dir():
            raise UsageError(
                f"the folder '{inner}' does not exist at '{ref}'",
                next_step=f"give {_WHERE} a commit that has the project",
            )
        yield top / inner


def _resolve(git: Git, ref: str) -> str:
    """A fresh clone has most branches only under their remote's name."""
    if not ref.startswith(("-", "^")):
        remotes = sorted(git.run("remote").split(), key=lambda remote: remote != "origin")
        branch = ref.removeprefix("refs/heads/")
        for name in (ref, *(f"refs/remotes/{remote}/{branch}" for remote in remotes)):
            if commit := git.commit_of(name):
                return commit
    raise UsageError(
        f"'{ref}' is not a branch, tag or commit of {git.top}",
        next_step=f"check {_WHERE}; if the clone lacks it, `git fetch` it first",
    )
