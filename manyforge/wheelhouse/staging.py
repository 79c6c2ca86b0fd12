"""A run's hidden folder in the wheelhouse, where files wait until they are whole and listed."""

import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from manyforge.client_files import OwnFolder
from manyforge.errors import ForgeError
from manyforge.files import PARTIAL_SUFFIX, disk_full, is_disk_full, replacing, sha256_of
from manyforge.model.results import Artifact
from manyforge.reports.manifest import LOGS

STATE = ".manyforge"
_ALIVE = "alive"
_FICLONE = 0x40049409


def holds(path: Path, artifact: Artifact) -> bool:
    return has_size_of(path, artifact) and sha256_of(path) == artifact.sha256


def has_size_of(path: Path, artifact: Artifact) -> bool:
    return path.is_file() and path.stat().st_size == artifact.size


def copy_log(source: Path, target: Path) -> None:
    """Copy a log, unless it is missing or is a link, which could lead to any file."""
    if source.is_file() and not source.is_symlink():
        with replacing(target) as partial:
            shutil.copyfile(source, partial)


class Staging:
    """Create it under the wheelhouse's lock, because it removes what dead runs left."""

    def __init__(self, wheelhouse: Path) -> None:
        _sweep(wheelhouse)
        self._folder = OwnFolder(wheelhouse / STATE / f"run-{secrets.token_hex(8)}", _ALIVE)

    def add(self, source: Path, artifact: Artifact, target: Path) -> Path:
        """Return a file of our own with the artifact's bytes, ready to be renamed to `target`."""
        staged = self._folder.path / f"{secrets.token_hex(8)}{PARTIAL_SUFFIX}"
        if _link_if_same(target, artifact, staged):
            return staged
        try:
            _copy(source, staged)
        except OSError as error:
            staged.unlink(missing_ok=True)
            if is_disk_full(error):
                raise disk_full(target) from error
            raise
        if not holds(staged, artifact):
            staged.unlink()
            raise ForgeError(
                f"{source} does not hold the bytes of {artifact.file}",
                next_step="build it again with --rebuild",
            )
        return staged

    def close(self) -> None:
        self._folder.remove()


def _link_if_same(target: Path, artifact: Artifact, staged: Path) -> bool:
    """Hard-link `target`, which keeps its bytes even if another run replaces it."""
    try:
        # A file with other links could be altered through them, so it is replaced by a copy.
        if target.is_symlink() or target.stat().st_nlink > 1 or not has_size_of(target, artifact):
            return False
        os.link(target, staged)
    except OSError:
        return False
    if holds(staged, artifact):
        return True
    staged.unlink()
    return False


def _copy(source: Path, target: Path) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), source.open("rb") as original, target.open("wb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
            return
    shutil.copyfile(source, target)


def _sweep(wheelhouse: Path) -> None:
    OwnFolder.remove_abandoned((wheelhouse / STATE).glob("run-*"), _ALIVE)
    # Logs are written without the lock, so a partial one may be a living run's.
    alone = not any((wheelhouse / STATE).glob("run-*"))
    for folder in (wheelhouse, wheelhouse / LOGS) if alone else (wheelhouse,):
        for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
            partial.unlink(missing_ok=True)
