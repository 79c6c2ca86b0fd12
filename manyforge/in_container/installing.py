"""Installing through the download cache, so that no write to an environment can reach it.

uv fills the environment with links, which tell what it took from where. They are hard links where
`linking` allows that, and else symbolic ones, which are then replaced by copies. What was taken is
held against its seal.
"""

import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from manyforge.compilers.config import PACKAGE_FILE_TIME
from manyforge.errors import UnfitEnvironment
from manyforge.files import disk_full, is_disk_full
from manyforge.in_container.caches import size_limit
from manyforge.in_container.downloads import Downloads, lock
from manyforge.in_container.linking import folder_for_links, installed_packages, lease_package

Links = dict[str, str]  # the target of each

_TRIES = 3
_LARGE_FILE = 1_000_000
_LARGE_COPY = 500_000_000
_SPARE_ROOM = 3_000_000_000
_SECONDS_TO_REMOVE_A_JOB = 15
# The lock that a process holds from its first large copy until it ends.
_held: list[int] = []


def install_through_cache(
    folder: Path, environment: Path, install: Callable[[Mapping[str, str]], bool]
) -> None:
    """`install` runs uv with these variables, and says whether that went well."""
    downloads = Downloads(folder)
    is_linked = folder_for_links(environment) is not None
    for_copies = "copy" if sys.platform == "win32" else "symlink"
    variables = {
        "UV_CACHE_DIR": str(downloads.uv_cache),
        "UV_LINK_MODE": "hardlink" if is_linked else for_copies,
        "UV_LOCK_TIMEOUT": "3600",  # another job may be downloading the same gigabytes
    }
    for _ in range(_TRIES):
        with downloads.in_use():
            before = installed_packages(environment) if is_linked else set()
            went_well = install(variables)
            downloads.seal_new_archives()
            if is_linked:
                new = installed_packages(environment) - before
                taken = dict(lease_package(metadata, downloads) for metadata, _ in new)
            else:
                taken = _by_archive(dict(_links(str(environment), downloads)), downloads)
                _replace_by_copies(taken, environment, downloads)
            for archive in taken:
                downloads.note_use(archive)
            suspects = taken if went_well else downloads.archives()
            damaged = [archive for archive in suspects if not downloads.is_intact(archive)]
            for archive in damaged:
                downloads.discard(archive)
                _uninstall(taken.get(archive, {}))
        if not damaged:
            downloads.keep_within(size_limit("downloads"))
            return
        print("manyforge: a package in the download cache was changed; downloading it again")
    raise UnfitEnvironment(
        f"something keeps changing the download cache in {folder}",
        next_step="end the job that writes there, and run `manyforge cache prune --downloads`",
    )


def _links(folder: str, downloads: Downloads) -> Iterator[tuple[str, str]]:
    inside = f"{downloads.uv_cache}{os.sep}"
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        for entry in listing:
            if entry.is_dir(follow_symlinks=False):
                yield from _links(entry.path, downloads)
            elif entry.is_symlink():
                target = os.path.normpath(os.path.join(folder, os.readlink(entry)))  # noqa: PTH115, PTH118
                if target.startswith(inside):
                    yield entry.path, target


def _by_archive(links: Links, downloads: Downloads) -> dict[Path, Links]:
    start = len(str(downloads.uv_cache)) + 1
    groups: dict[tuple[str, ...], Links] = defaultdict(dict)
    for link, target in links.items():
        groups[tuple(target[start:].split("/", 2)[:2])][link] = target
    return {downloads.uv_cache.joinpath(*parts): group for parts, group in groups.items()}


def _replace_by_copies(
    taken: Mapping[Path, Links], environment: Path, downloads: Downloads
) -> None:
    links = {link: target for group in taken.values() for link, target in group.items()}
    sizes = {link: _size(target) for link, target in links.items()}
    large = [link for link in links if sizes[link] >= _LARGE_FILE]
    try:
        with _room_for(sum(sizes.values()), environment, downloads), ThreadPoolExecutor(4) as pool:
            copies = pool.map(_replace, large, [links[link] for link in large])
            for link in links.keys() - large:
                _replace(link, links[link])
            list(copies)
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(environment) from error
        raise


def _size(path: str) -> int:
    with suppress(FileNotFoundError):
        return os.stat(path).st_size  # noqa: PTH116
    return 0


def _replace(link: str, target: str) -> None:
    """Replace a link by a copy, with fewer system calls than `shutil`: torch has 20,000 files."""
    os.unlink(link)  # noqa: PTH108
    try:
        reading = os.open(target, os.O_RDONLY)
    except FileNotFoundError:
        return  # its seal will tell
    status = os.fstat(reading)
    writing = os.open(link, os.O_WRONLY | os.O_CREAT | os.O_EXCL, status.st_mode)
    try:
        _copy(reading, writing, status.st_size)
        os.utime(writing, (PACKAGE_FILE_TIME, PACKAGE_FILE_TIME))
    finally:
        os.close(writing)
        os.close(reading)


def _copy(reading: int, writing: int, size: int) -> None:
    """Btrfs, XFS and ZFS share the blocks until one of the files is written to."""
    with suppress(OSError, AttributeError):  # across file systems, or in a Python built without it
        while size > 0 and (sent := os.copy_file_range(reading, writing, size)):
            size -= sent
    while size > 0 and (sent := os.sendfile(writing, reading, None, size)):
        size -= sent


def _uninstall(links: Links) -> None:
    for path in map(Path, links):
        path.unlink(missing_ok=True)
        if path.parent.suffix == ".dist-info":
            shutil.rmtree(path.parent, ignore_errors=True)


@contextmanager
def _room_for(size: int, environment: Path, downloads: Downloads) -> Iterator[None]:
    """Where the disk has no room for a framework in every job, jobs take turns."""
    if size < _LARGE_COPY:
        yield
        return
    while _held:
        os.close(_held.pop())  # or two that want more would wait for each other
    with downloads.holding("copying", shared=False):
        _wait_for_room(size + _SPARE_ROOM, environment, downloads)
        _held.append(downloads.open_lock("copies"))
        lock(_held[0], shared=True)
        yield


def _wait_for_room(size: int, environment: Path, downloads: Downloads) -> None:
    patience = 0
    while shutil.disk_usage(environment).free < size:
        with downloads.holding("copies", shared=False, wait=False) as is_alone:
            if not (is_alone or patience):
                print("manyforge: waiting for another job to free its disk space", flush=True)
        patience = patience - 1 if is_alone else _SECONDS_TO_REMOVE_A_JOB
        if patience <= 0:
            return
        time.sleep(1)
