"""Undoing what git does to a checkout on Windows, so that it builds as one on Linux would."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from manyforge.source.git import Git
from manyforge.source.members import LINK, Member, file_member


def with_crlf(git: Git, folder: Path) -> Iterator[str]:
    """Return the files that have CRLF only because of this machine's git settings."""
    converts_all = git.ask("config", "--bool", "core.autocrlf") == "true"
    if not (converts_all or sys.platform == "win32" or git.ask("config", "core.eol") == "crlf"):
        return
    options = ("--eol", "--cached", "--others", "--exclude-standard")
    for record in git.records("ls-files", "-z", *options, cwd=folder):
        facts, _, path = record.partition("\t")
        in_index, on_disk, *attributes = facts.replace("attr/", "").split()
        is_text = attributes != ["-text"] and (converts_all or attributes)
        is_meant = in_index in ("i/crlf", "i/mixed", "i/-text") or "eol=crlf" in attributes
        if is_text and not is_meant and on_disk in ("w/crlf", "w/mixed"):
            yield path


def with_lf(member: Member, scratch: Path) -> Member:
    if member.mode == LINK:
        return member
    original, copy = Path(os.fsdecode(member.origin)), scratch / secrets.token_hex(8)
    copy.write_bytes(original.read_bytes().replace(b"\r\n", b"\n"))
    shutil.copystat(original, copy)
    return file_member(str(copy), member.mode)


def link_in_file(member: Member) -> Member:
    """Restore a link that git wrote as a file with its target, as it does on Windows."""
    if member.mode == LINK:
        return member
    file = Path(os.fsdecode(member.origin))
    target = os.fsdecode(file.read_bytes())
    return Member(LINK, target, origin=str(file.parent / target))
