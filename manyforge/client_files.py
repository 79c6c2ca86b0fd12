"""The cache folder and locks. Unlike `files`, this needs libraries that containers lack."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

if TYPE_CHECKING:
    from filelock import BaseFileLock


def cache_folder() -> Path:
    return Path(os.environ.get("MANYFORGE_CACHE_DIR") or user_cache_path("manyforge")).absolute()


def locked(path: Path, *, wait: bool = True) -> "BaseFileLock":
    """Excludes other threads and processes. The kernel lets go when the holder dies."""
    from filelock import FileLock  # slow to import, and quick commands take no lock

    return FileLock(path, blocking=wait, thread_local=False)


class OwnFolder:
    """A folder that lasts as long as its process. Make it under a lock that its siblings share."""

    def __init__(self, path: Path, marker: str) -> None:
        self.path = path
        path.mkdir(parents=True)
        self._lock = locked(path / marker)
        self._lock.acquire()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)  # Windows deletes no lock that is held

    @staticmethod
    def remove_abandoned(folders: Iterable[Path], marker: str) -> None:
        for folder in folders:
            with suppress(OSError):
                with locked(folder / marker, wait=False):
                    shutil.rmtree(folder, ignore_errors=True)
                shutil.rmtree(folder, ignore_errors=True)
