"""What starts a program on a user's machine: the loader of a binary, the `#!` line of a script."""

import posixpath
import re

_USUAL_LOADER = re.compile(r"/(usr/)?lib(32|64|x32)?/ld[\w.-]*\.so\.\d|/system/bin/linker(64)?")
_FIRST_LINE = re.compile(rb"#![ \t]*(?P<program>[^\s]+)(?P<options>[^\r\n]*)(?P<end>\r?)")
_USUAL_FOLDERS = ("/bin", "/usr/bin", "/usr/local/bin", "/sbin", "/usr/sbin")
_PYTHON = re.compile(rb"python[\d.]*t?")
_LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}


def is_usual_loader(path: str) -> bool:
    return bool(_USUAL_LOADER.fullmatch(path))


def usual_loader(processor: str) -> str | None:
    return _LOADERS.get(processor)


def script_problem(line: bytes) -> str | None:
    """Why a script with this first line cannot start, as a clause about the file."""
    found = _FIRST_LINE.match(line)
    if not found or line.startswith(b"#!python"):  # the installer rewrites that line
        return None
    program = found["program"].decode(errors="replace")
    if posixpath.dirname(program) not in _USUAL_FOLDERS:
        return f"is started by {program}, which users do not have"
    return "has Windows line ends, so it cannot start on Linux" if found["end"] else None


def mended_script(content: bytes, *, is_command: bool) -> bytes:
    """With Unix line ends, and with an interpreter that is looked up on the user's machine."""
    found = _FIRST_LINE.match(content)
    if not found or not script_problem(content):
        return content
    folder, name = posixpath.split(found["program"])
    if folder.decode(errors="replace") not in _USUAL_FOLDERS:
        if _PYTHON.fullmatch(name):
            line = b"#!python" if is_command else b"#!/usr/bin/env python3"
        elif name in (b"bash", b"sh", b"env"):
            line = (b"#!/usr/bin/" if name == b"env" else b"#!/bin/") + name + found["options"]
        else:
            return content
        content = line + content[found.start("end") :]
    # A script that carries an archive after its text must keep its bytes.
    return content.replace(b"\r\n", b"\n") if found["end"] and b"\0" not in content else content
