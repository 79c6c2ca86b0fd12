"""RPATH and RUNPATH entries, and the folders that they stand for once a wheel is installed."""

import posixpath
import re
from collections.abc import Sequence

from manyforge.wheels.wheel import PREFIX

_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(?=/|\Z)")


def is_portable(entry: str) -> bool:
    """Any other entry names a folder of the build machine, or depends on the working directory."""
    return bool(_ORIGIN.match(entry))


def expand(entry: str, file: str) -> str:
    """The folder that an entry in `file` stands for."""
    origin = posixpath.dirname(file) or "."
    return posixpath.normpath(_ORIGIN.sub(lambda _: origin, entry))


def entries_to(folder: str, file: str, pythons: Sequence[str]) -> list[str]:
    """Entries that lead `file` to `folder`; both are seen from site-packages.

    The way from an environment's bin or lib into its site-packages depends on the interpreter.
    """
    from_outside = file.startswith(PREFIX) and not folder.startswith(PREFIX)
    entries = []
    for python in pythons if from_outside else pythons[:1]:
        site = f"/environment/lib/python{python}/site-packages"
        way = posixpath.relpath(f"{site}/{folder}", f"{site}/{posixpath.dirname(file)}")
        entries.append("$ORIGIN" if way == "." else f"$ORIGIN/{way}")
    return entries
