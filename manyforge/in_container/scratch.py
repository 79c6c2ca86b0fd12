"""Folders for environments on the download cache's file system, where files can be shared.

A lock tells a folder in use from what a killed run left.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from manyforge.files import remove_tree

SCRATCH_FOLDER = "environments"
_DAY = 24 * 3600
# Seconds after which a folder's owner has taken its lock. Windows locks no folders.
_SURELY_LOCKED = _DAY if sys.platform == "win32" else 60


@contextmanager
def scratch_beside(downloads: Path) -> Iterator[Path]:
    parent = downloads / SCRATCH_FOLDER
    parent.mkdir(parents=True, exist_ok=True)
    with using(Path(tempfile.mkdtemp(dir=parent))) as folder:
        yield folder


@contextmanager
def using(folder: Path) -> Iterator[Path]:
    """Hold the folder, and remove it at the end."""
    with _holding(folder):
        remove_abandoned(folder.parent)
        try:
            yield folder
        finally:
            with suppress(OSError):
                remove_tree(folder)


def remove_abandoned(parent: Path) -> None:
    for folder in parent.glob("*"):
        with suppress(OSError), _holding(folder, wait=False):
            # The daemon makes a build's folder, which then stays empty until the source is in.
            patience = _SURELY_LOCKED if any(folder.iterdir()) else _DAY
            if time.time() - folder.stat().st_mtime > patience:
                remove_tree(folder)


@contextmanager
def _holding(folder: Path, *, wait: bool = True) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)
