"""Private checkouts, of `--ref` and of submodules. They only read the user's repository."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from urllib.parse import unquote

from manyforge.client_files import cache_folder, locked
from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.logs import Masker
from manyforge.source.git import (
    GITLINK,
    Git,
    GitConfig,
    GitError,
    borrowing_repository,
    checkout_around,
    checkout_at,
    new_repository,
    open_repository,
    read_index,
)

# How the user's repository reaches servers, and where a partial clone gets the rest.
_ACCESS = r"^(url\.|http\.|credential\.|protocol\.|core\.(sshcommand|gitproxy)$)"
_REMOTES = r"^(remote\..*\.(url|promisor|partialclonefilter)|lfs\.url)$"
_WHERE = "`--ref` (also read from MANYFORGE_REF and TARGET_BRANCH)"


@dataclass(frozen=True, kw_only=True)
class Submodule:
    name: str
    path: str  # from the top of the repository that holds it
    commit: str
    url: str
    wanted: bool  # False where git is told not to update it


def submodule_cache() -> Path:
    """Return the folder for downloaded submodules. It is safe to delete."""
    return cache_folder() / "submodules"


def submodules_of(
    git: Git, commits: dict[str, str], origin: Git, origin_url: str | None = None
) -> list[Submodule]:
    """Return the gitlinks in `commits` that `.gitmodules` lists, with `origin`'s overrides."""
    if not commits:
        return []
    declared = dict(git.config(r"^submodule\.", "--file", str(git.top / ".gitmodules")))
    chosen = declared | dict(origin.config(r"^submodule\..*\.(url|update)$"))
    base = origin_url or _remote_url(origin)
    return [
        Submodule(
            name=key.removeprefix("submodule.").removesuffix(".path"),
            path=path,
            commit=commits[path],
            url=_absolute_url(key.removesuffix("path") + "url", declared, chosen, base),
            wanted=chosen.get(key.removesuffix("path") + "update") != "none",
        )
        for key, value in declared.items()
        if key.endswith(".path") and (path := str(PurePosixPath(value))) in commits
    ]


def check_out(
    origin: Git, commit: str, target: Path, *, within: str = ".", url: str | None = None
) -> None:
    """Check `commit` out at `target`, with the submodules that lie in the folder `within`."""
    inherited = origin.config(f"{_ACCESS}|{_REMOTES}", "--local", "--includes")
    git = borrowing_repository(target, origin, origin.settings + inherited)
    _copy_history(origin, git)
    git.run("checkout", "--quiet", "--detach", commit)
    gitlinks = {
        path: entry.id
        for path, entry in read_index(git, target).items()
        if entry.mode == GITLINK and PurePosixPath(path).is_relative_to(within)
    }
    for submodule in submodules_of(git, gitlinks, origin, url):
        if submodule.wanted:
            check_out_submodule(submodule, origin, target / submodule.path)
        else:
            git.run("config", f"submodule.{submodule.name}.update", "none")


def check_out_submodule(submodule: Submodule, parent: Git, target: Path) -> None:
    access = parent.settings + parent.config(_ACCESS, "--local", "--includes")
    url = parent.ask("ls-remote", "--get-url", "--", submodule.url) or submodule.url
    try:
        store = _on_this_machine(submodule, parent, url) or _download(submodule, parent, access)
        store = Git(store.git_dir, store.top, store.settings + access)
        check_out(store, submodule.commit, target, url=submodule.url)
    except GitError as error:
        raise UnfitEnvironment(
            Masker().mask(
                f"cannot fetch the submodule '{submodule.path}' at {submodule.commit[:12]} "
                f"from '{submodule.url}': {error.cause}"
            ),
            next_step=f"run `git submodule update --init` in the checkout, or point the git "
            f"setting `submodule.{submodule.name}.url` at a copy; if the build does not need it, "
            f"set `submodule.{submodule.name}.update` to `none`",
        ) from error


def _copy_history(origin: Git, git: Git) -> None:
    if (shallow := origin.common_dir / "shallow").exists():
        shutil.copyfile(shallow, git.git_dir / "shallow")
    tags = origin.run("for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    git.run("update-ref", "--stdin", feed=tags)


def _on_this_machine(submodule: Submodule, parent: Git, url: str) -> Git | None:
    local = parent.top / (unquote(url[7:]) if url.startswith("file://") else url)
    places = [(parent.top / submodule.path / ".git", parent.top / submodule.path)]
    if ".." not in submodule.name.split("/"):
        kept = (
            folder / "modules" / submodule.name for folder in (parent.git_dir, parent.common_dir)
        )
        places += [(folder, folder) for folder in kept]
    if url:
        places += [(local / ".git", local), (local, local)]
    stores = (open_repository(git_dir, top) for git_dir, top in places)
    return next((store for store in stores if store and store.commit_of(submodule.commit)), None)


def _download(submodule: Submodule, parent: Git, access: GitConfig) -> Git:
    # Without its password, so that a token that changes with each CI job finds the same folder.
    key = hashlib.sha256(os.fsencode(Masker().mask(submodule.url))).hexdigest()[:32]
    folder = submodule_cache() / key
    kept = f"refs/complete/{submodule.commit}"  # written last: a killed download does not count
    with locked(folder.with_suffix(".lock")):
        store = checkout_at(folder)
        if store and store.commit_of(kept):
            os.utime(folder)  # pruning goes by last use
            return store
        if store is None or any(store.git_dir.glob("*.lock")):
            shutil.rmtree(folder, ignore_errors=True)
        store = new_repository(folder, parent.object_format, access)
        fetch = ("fetch", "--quiet", "--force", "--update-shallow", "--", submodule.url)
        try:
            store.run(*fetch, "refs/heads/*:refs/remotes/source/*", "refs/tags/*:refs/tags/*")
            if not store.commit_of(submodule.commit):
                store.run(*fetch, submodule.commit)
        finally:
            (store.git_dir / "FETCH_HEAD").unlink(missing_ok=True)  # it names the URL
        store.run("update-ref", kept, submodule.commit)
        return Git(store.git_dir, store.top)


def _remote_url(git: Git) -> str:
    urls = dict(git.config(r"^remote\..*\.url$"))
    return urls.get("remote.origin.url") or next(iter(urls.values()), str(git.top))


def _absolute_url(key: str, declared: dict[str, str], chosen: dict[str, str], base: str) -> str:
    """In `.gitmodules`, and only there, `../name` is relative to the parent's own URL."""
    url = chosen.get(key, "")
    if url != declared.get(key) or not url.startswith(("./", "../")):
        return url
    base, separator = base.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base, separator, _ = base.rpartition("/" if "/" in base else ":")
    return base + separator + url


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
    commit = _resolve_ref(git, ref)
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


def _resolve_ref(git: Git, ref: str) -> str:
    """Resolve a ref, also under a remote's name, where a fresh clone has most branches."""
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
