"""Hard links to the download cache's large files, which nothing may write to.

To a reader a hard link is the file itself, so a build sees what it would see with a copy. Each
linked file is under a lease: the kernel holds back whoever opens it for writing, and tells us. The
build is then ended before it has written, and the client starts it again with copies.
"""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from manyforge.in_container.scratch import using

# Names the environment's folder as it is seen in the cache, since no link can cross a mount.
FOLDER_VARIABLE = "MANYFORGE_ENVIRONMENT_IN_CACHE"
WANTS_COPIES = 76  # an exit status

_in_cache: dict[Path, Path] = {}  # for each environment that may have links
_leased: dict[int, object] = {}  # for each open file, its attributes when it was linked


def _attributes(handle: int) -> object:
    """What can be changed without opening the file for writing."""
    status = os.fstat(handle)
    return status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns


def _give_up(*_signal: object) -> NoReturn:
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    # The container's younger processes are the build's. Once we are gone, they could write.
    for process in Path("/proc").glob("[0-9]*"):
        if (pid := int(process.name)) > os.getpid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    sys.exit(WANTS_COPIES)


@contextmanager
def links_allowed(environment: Path) -> Iterator[None]:
    """End the process unless the linked files stay as they are throughout the block."""
    folder = os.environ.pop(FOLDER_VARIABLE, None)
    if not (folder and Path(folder).is_dir()):
        yield
        return
    signal.signal(signal.SIGIO, _give_up)
    with using(Path(folder)) as _in_cache[environment]:
        yield
    if any(_attributes(handle) != before for handle, before in _leased.items()):
        _give_up()


def replace_by_link(path: str, target: str, environment: Path) -> bool:
    """False if `path` must be a copy, as on a file system without leases."""
    if sys.platform != "linux" or environment not in _in_cache:
        return False
    import fcntl

    beside = _in_cache[environment] / f"{os.path.relpath(path, environment)}.link"
    try:
        handle = os.open(target, os.O_RDONLY)
        _leased[handle] = _attributes(handle)
        fcntl.fcntl(handle, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        beside.hardlink_to(target)
        beside.replace(beside.with_suffix(""))
    except OSError:
        return False
    return True
