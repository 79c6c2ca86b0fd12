"""Files that only stand for the real one, and get packed in its place."""

import posixpath
import re

LFS_POINTER_SIZES = range(120, 200)
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\r?\n(.*\n)*?oid sha256:")
_ANNEX_POINTER = re.compile(rb"(/|(\.\./)*\.git/)annex/objects/\S+\s*")
_LINKER_SCRIPT = re.compile(rb"\b(INPUT|GROUP)\s*\(")
_BINARY_NAME = re.compile(r".*\.(so(\.\d+)*|cubin|fatbin|hsaco|ptx|pyd|dll|dylib)|(.*/)?lib.*\.a")
_NVIDIA_STUB = b"You are running using the stub version of"


def is_lfs_pointer(content: bytes) -> bool:
    return bool(_LFS_POINTER.match(content))


def is_link_stub(content: bytes) -> bool:
    """Tell whether this is one of the toolkit's stubs, which have symbols but no code."""
    return _NVIDIA_STUB in content


def what_stands_in(path: str, head: bytes) -> str | None:
    """Say what a file really is, if it is named like a binary or is a pointer to one."""
    if is_lfs_pointer(head):
        return "is a Git LFS pointer, not the file; run `git lfs pull` before the build"
    if _ANNEX_POINTER.fullmatch(head):
        return "is a git-annex pointer, not the file; run `git annex get` before the build"
    if not _BINARY_NAME.fullmatch(path) or b"\0" in head or _LINKER_SCRIPT.search(head):
        return None
    if not head.strip():
        return "is empty"
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        return "is a web page, as a failed download leaves it"
    target = head.decode(errors="replace").strip()
    if re.fullmatch(r"\S+", target) and _BINARY_NAME.fullmatch(posixpath.basename(target)):
        return f"holds only the name {target}: it was a symbolic link; pack the file itself"
    return None if path.endswith(".ptx") else "is text, although it is named like a binary"
