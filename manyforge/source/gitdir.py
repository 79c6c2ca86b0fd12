"""The small `.git` of the packed source.

It is written from nothing rather than copied, so it holds no credentials, remotes or hooks, and
is the same from every clone: a detached HEAD, the commits and tags that it reaches, and the
files of that one commit.
"""

import hashlib
import os
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp

from manyforge.source.git import GITLINK, Git, GitEntry, Repository, borrowing_repository
from manyforge.source.members import FILE, FOLDER, Member, file_member, written_member

_ASSUME_UNCHANGED = 0x8000
# Without deltas, and with nothing reused, a pack does not depend on how the clone stores objects.
_PLAIN_PACK = ("--window=0", "--no-reuse-object", "--compression=1", "--index-version=2")


def git_members(
    repository: Repository,
    members: Mapping[str, Member],
    *,
    heads: Mapping[str, str | None],
    ignored: list[str],
    times: Mapping[str, int],
    scratch: Path,
) -> dict[str, Member]:
    """`heads` has each repository's commit by its prefix; `ignored` is what `include` added."""
    git, history, prefix = repository.git, repository.history, repository.prefix
    refs, committed, objects = _commit_contents(repository)
    pack, sizes = _write_pack(git, objects, scratch)
    entries = {
        path: _entry(repository, path, committed.get(path), heads) for path in repository.tracked
    }
    written: dict[str, str | bytes] = {
        ".git/HEAD": f"{history.commit or 'ref: refs/heads/main'}\n",
        ".git/config": _config(repository, heads),
        ".git/packed-refs": "".join(f"{refs[name]} {name}\n" for name in sorted(refs)),
        ".git/index": _index(repository, entries, members, sizes, times),
    }
    if history.shallow:
        written[".git/shallow"] = "".join(f"{commit}\n" for commit in history.shallow)
    ignored = [name.removeprefix(prefix) for name in ignored if name.startswith(prefix)]
    if repository.inner and repository.submodules:
        # The real one stays behind, at the top of the repository.
        written[".gitmodules"] = "".join(
            f"[submodule {_quoted(name)}]\n\tpath = {_quoted(path)}\n\turl = ./absent\n"
            for name, path in sorted(repository.submodules.items())
        )
        ignored.append(".gitmodules")
    written[".git/info/exclude"] = "".join(
        "/" + re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") + "\n" for name in ignored
    )
    result = {name: written_member(content) for name, content in written.items()}
    result[".git/refs/tags"] = result[".git/refs/heads"] = Member(FOLDER)
    for file in (pack, pack.with_suffix(".idx")):
        result[f".git/objects/pack/{file.name}"] = file_member(str(file))
    return {prefix + name: member for name, member in result.items()}


def _commit_contents(
    repository: Repository,
) -> tuple[dict[str, str], dict[str, GitEntry], list[str]]:
    """Return the refs, the commit's files, and the objects that these need."""
    git, commit = repository.git, repository.history.commit
    refs = dict(repository.history.tags)
    if commit is None:
        return refs, {}, []
    objects = git.run(
        *("rev-list", "--objects", "--no-object-names", "--filter=tree:0", "--stdin"),
        feed="".join(f"{name}\n" for name in (commit, *refs.values())),
    ).split()
    # `git show --no-patch`, which versioneer runs, compares the commit's trees with its parents'.
    listings = []
    for revision in (commit, *git.run("rev-parse", f"{commit}^@").split()):
        tree = root = git.run("rev-list", "-1", "--format=%T", revision, "--").split()[-1]
        if repository.inner:
            # git then reads the folder as the commit's whole tree, and the commit keeps its name.
            found = git.ask("rev-parse", "--verify", "--quiet", f"{root}:{repository.inner}")
            tree = refs[f"refs/replace/{root}"] = found or _empty_object(git, "tree")
        objects += [root, tree]
        command = ("ls-tree", "-r", "-t", "-z", "--full-tree")
        if revision == commit:
            listings.append(git.run(*command, tree))
        else:  # trees alone, which a partial clone may lack
            listings.append(git.ask(*command, "-d", tree) or "")
    committed = {}
    for record in "".join(listings).split("\0")[:-1]:
        details, _, path = record.partition("\t")
        mode, kind, object_id = details.split()
        if kind != "commit":
            objects.append(object_id)
        if kind == "blob":
            committed[path] = GitEntry(int(mode, 8), object_id)
    return refs, committed, objects


def _empty_object(git: Git, kind: str) -> str:
    return hashlib.new(git.object_format, f"{kind} 0\0".encode()).hexdigest()


def _write_pack(origin: Git, objects: list[str], scratch: Path) -> tuple[Path, dict[str, int]]:
    """Write a pack and its index. Return the pack, and the size of each object in it."""
    # In the checkout itself, its other tags and its settings would change the pack.
    git = borrowing_repository(Path(mkdtemp(dir=scratch)), origin, (("pack.packSizeLimit", "0"),))
    empty = [git.run("hash-object", "-w", "-t", kind, "--stdin") for kind in ("blob", "tree")]
    wanted = "".join(sorted({*empty, *(f"{name}\n" for name in objects)}))
    rows = map(str.split, git.run("cat-file", "--batch-check", feed=wanted).splitlines())
    # A sparse, partial clone lacks some.
    sizes = {row[0]: int(row[2]) for row in rows if row[1] != "missing"}
    name = git.run("pack-objects", "--quiet", *_PLAIN_PACK, "pack", feed="\n".join([*sizes, ""]))
    return git.top / f"pack-{name.strip()}.pack", sizes


def _entry(
    repository: Repository, path: str, committed: GitEntry | None, heads: Mapping[str, str | None]
) -> GitEntry:
    """Make an index entry. Edits are unstaged, and a submodule is recorded at its own commit."""
    tracked = repository.tracked[path]
    if tracked.mode == GITLINK:
        return GitEntry(GITLINK, heads.get(f"{repository.prefix}{path}/") or tracked.id)
    return committed or GitEntry(FILE, _empty_object(repository.git, "blob"))


def _index(
    repository: Repository,
    entries: Mapping[str, GitEntry],
    members: Mapping[str, Member],
    sizes: Mapping[str, int],
    times: Mapping[str, int],
) -> bytes:
    """Write version 2 of git's index, with the times and sizes that the files will have."""
    parts = [struct.pack(">4sII", b"DIRC", 2, len(entries))]
    for path in sorted(entries, key=os.fsencode):
        entry, name = entries[path], os.fsencode(path)
        time, size, flags = 0, 0, min(len(name), 0xFFF)
        if entry.mode != GITLINK and path not in repository.changed:
            member = members.get(repository.prefix + path)
            time, size = times.get(repository.prefix + path, 0), sizes.get(entry.id, 0)
            # Clean in the checkout, yet not the commit's bytes: line ends, LFS, a followed link.
            if member is None or (member.mode, _size(member)) != (entry.mode, size):
                flags |= _ASSUME_UNCHANGED
        details = (time, 0, time, 0, 0, 0, entry.mode, 0, 0, size & 0xFFFFFFFF)
        record = struct.pack(">10I", *details) + bytes.fromhex(entry.id) + flags.to_bytes(2) + name
        parts.append(record + bytes(8 - len(record) % 8))
    body = b"".join(parts)
    return body + hashlib.new(repository.git.object_format, body).digest()


def _size(member: Member) -> int:
    return member.size if member.mode & 0o777 else len(os.fsencode(member.content))


def _config(repository: Repository, heads: Mapping[str, str | None]) -> str:
    object_format = repository.git.object_format
    lines = [
        "[core]",
        f"repositoryformatversion = {int(object_format != 'sha1')}",
        "checkStat = minimal",
        "trustctime = false",
        "[diff]",
        "renames = false",  # finding them takes the files of older commits
        "[gc]",
        "auto = 0",
    ]
    if object_format != "sha1":
        lines += ["[extensions]", f"objectformat = {object_format}"]
    for name, path in sorted(repository.submodules.items()):
        # `git submodule update` must neither go online nor undo an edit.
        lines += [f"[submodule {_quoted(name)}]", "update = none"]
        if f"{repository.prefix}{path}/" in heads:
            lines += ["active = true", f"url = {_quoted('./' + path)}"]
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
