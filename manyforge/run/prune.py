"""Sizes and clean-up of the job cache, the compiler cache and the downloads."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import stat_result
from pathlib import Path

from manyforge.client_files import cache_folder, locked
from manyforge.engines.cache_limit import chosen_limit
from manyforge.engines.calling import NoAnswer, call
from manyforge.engines.protocol import Engine, Sandbox
from manyforge.errors import ForgeError, UnfitEnvironment
from manyforge.in_container.caches import USUAL_LIMITS, PruneRequest, Pruning, Usage
from manyforge.logs import Log
from manyforge.model.image import ImageSpec
from manyforge.model.platform import Platform
from manyforge.run.job_cache import ENTRIES
from manyforge.source.checkout import submodule_cache
from manyforge.wheelhouse.handover import BLOBS

_DAY = 24 * 60 * 60


@dataclass(frozen=True, kw_only=True)
class CacheState:
    name: str
    place: str
    usage: Usage


def _job_files() -> list[tuple[Path, stat_result]]:
    """List the job cache's files, the least recently used first."""
    found = []
    for path in (path for part in (ENTRIES, BLOBS) for path in (cache_folder() / part).glob("*")):
        with suppress(FileNotFoundError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda item: item[1].st_mtime)


def job_cache(pruning: Pruning) -> CacheState:
    """An entry whose file is gone counts as absent, so files can go one by one."""
    files = _job_files()
    size = before = sum(stat.st_size for _, stat in files)
    for path, stat in files:
        old = pruning.older_than is not None and time.time() - stat.st_mtime > pruning.older_than
        if pruning.everything or old or (pruning.max_size is not None and size > pruning.max_size):
            path.unlink(missing_ok=True)
            size -= stat.st_size
    _prune_submodules(pruning)
    usage = Usage(size=size, freed=before - size)
    return CacheState(name="jobs", place=str(cache_folder()), usage=usage)


def _prune_submodules(pruning: Pruning) -> None:
    """Runs read these without a lock, so only `--downloads` removes any that was used today."""
    found = []
    for folder in filter(Path.is_dir, submodule_cache().glob("*")):
        with suppress(FileNotFoundError):
            files = [path.lstat() for path in folder.rglob("*")]
            unused = time.time() - folder.stat().st_mtime
            found.append((unused, sum(file.st_size for file in files), folder))
    size = 0
    for unused, its_size, folder in sorted(found):
        size += its_size
        old = pruning.older_than is not None and unused > pruning.older_than
        surplus = pruning.max_size is not None and size > pruning.max_size
        if pruning.downloads or ((old or surplus) and unused > _DAY):
            with locked(folder.with_suffix(".lock")):
                shutil.rmtree(folder, ignore_errors=True)


def limit_job_cache() -> None:
    """Cut the job cache to its limit. Other runs have hard links to the files that they use."""
    limit = chosen_limit()
    with suppress(OSError):
        job_cache(Pruning(max_size=USUAL_LIMITS["jobs"] if limit is None else limit))


def limit_objects(sandbox: Sandbox) -> None:
    with suppress(ForgeError):  # the next build will try again
        _prune_in(sandbox, None, lambda _line: None)


def engine_caches(engine: Engine, pruning: Pruning, log: Log) -> Iterator[CacheState]:
    """Prune the objects and downloads. They are in volumes, which only a container can read."""
    image = engine.image(ImageSpec(kind="runtime", platform=Platform(engine.machine().arch)), log)
    # Only with `linking` does it see the environments that killed jobs have left.
    with engine.sandbox(image, name="cache", linking=True) as sandbox:
        try:
            usages = _prune_in(sandbox, pruning, log)
        except NoAnswer as error:
            raise UnfitEnvironment(error.cause, next_step="run `manyforge doctor`") from error
    for name, usage in usages.items():
        yield CacheState(name=name, place=engine.cache_place(name), usage=usage)


def _prune_in(sandbox: Sandbox, pruning: Pruning | None, log: Log) -> dict[str, Usage]:
    request = PruneRequest(caches=str(sandbox.caches), pruning=pruning)
    what = "looking into the caches"
    return call(sandbox, "caches", request, dict[str, Usage], what=what, log=log)
