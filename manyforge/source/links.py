"""Symbolic links that leave the project, and would point at nothing in a container."""

import os
import posixpath
from pathlib import Path

from manyforge.files import slashed
from manyforge.source.collect import Collector
from manyforge.source.git import Git, checkout_around, read_index, read_untracked
from manyforge.source.members import LINK, Member, parents_of


def settle_links(collector: Collector, project: Path, git: Git | None) -> list[str]:
    """Make links work in the packed source where that is safe, and warn of the rest.

    What the repository around the project holds is copied in the link's place. Anything else
    on this machine is copied only when `include` asks for it.
    """
    _drop_what_lies_behind_links(collector.members)
    return _settle(collector, project, git, "", (project,))


def _settle(
    collector: Collector, project: Path, git: Git | None, prefix: str, within: tuple[Path, ...]
) -> list[str]:
    warnings = []
    links = [
        (name, member)
        for name, member in collector.members.items()
        if member.mode == LINK and name.startswith(prefix)
    ]
    for name, link in sorted(links):
        if _stays_inside(name.removeprefix(prefix), link.content):
            continue
        real = Path(os.path.realpath(link.origin if isinstance(link.origin, str) else ""))
        holder = _holder(git, real) if git else None
        if real.is_relative_to(project):
            target = slashed(os.path.relpath(real, (project / name).parent))
            collector.members[name] = link._replace(content=target)
        elif holder is None or any(folder.is_relative_to(real) for folder in within):
            warnings.append(
                f"the link '{name}' points out of the project, to '{link.content}', and the build "
                f"gets only the link; to copy what it points to, add '{name}' to `include`"
            )
        elif real.is_dir():
            del collector.members[name]
            count = len(collector.repositories)
            collector.add_folder(real, f"{name}/", holder)
            del collector.repositories[count:]  # a copy is plain files
            warnings += _settle(collector, project, git, f"{name}/", (*within, real))
        else:
            collector.add_file(str(real), name)
    return warnings


def _stays_inside(name: str, target: str) -> bool:
    place = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
    return not f"{place}/".startswith(("/", "../"))


def _holder(git: Git, path: Path) -> Git | None:
    """Return `git` or the submodule that tracks or would track that file, or one in that folder."""
    if not path.is_relative_to(git.top) or ".git" in path.parts or not path.exists():
        return None
    folder = path if path.is_dir() else path.parent
    holder = checkout_around(folder) or git
    # In a submodule that was never fetched, git lists the folder itself.
    files = {*read_index(holder, folder), *read_untracked(holder, folder)} - {"./"}
    return holder if (files if path.is_dir() else path.name in files) else None


def _drop_what_lies_behind_links(members: dict[str, Member]) -> None:
    """git still lists the files of a tracked folder that has been replaced by a link."""
    links = {name for name, member in members.items() if member.mode == LINK}
    if links:
        for name in [name for name in members if not links.isdisjoint(parents_of(name))]:
            del members[name]
