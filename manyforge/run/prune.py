"""Sizes and clean-up of the job cache, the compiler cache and the downloads."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from os import stat_result
from pathlib import Path

from manyforge.client_files import cache_folder
from manyforge.engines.protocol import Engine
from manyforge.errors import UnfitEnvironment
from manyforge.in_container.caches import ANSWER_FILE, Pruning, Usage
from manyforge.logs import Log
from manyforge.model.image import ImageSpec
from manyforge.model.platform import Platform
from manyforge.run.job_cache import ENTRIES
from manyforge.source.checkout import submodule_cache
from manyforge.wheelhouse.handover import BLOBS


@dataclass(frozen=True, kw_only=True)
class CacheState:
    name: str
    place: str
    usage: Usage


def _job_files() -> list[tuple[Path, stat_result]]:
    """Least recently used first."""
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
    if pruning.downloads:
        shutil.rmtree(submodule_cache(), ignore_errors=True)
    usage = Usage(size=size, freed=before - size)
    return CacheState(name="jobs", place=str(cache_folder()), usage=usage)


def engine_caches(engine: Engine, pruning: Pruning, log: Log) -> Iterator[CacheState]:
    """They are in volumes, which only a container can look into."""
    image = engine.image(ImageSpec(kind="runtime", platform=Platform(engine.machine().arch)), log)
    with engine.sandbox(image, name="cache") as sandbox:
        folders = str(sandbox.caches), str(sandbox.work)
        command = sandbox.module_command("caches", *folders, json.dumps(asdict(pruning)))
        if status := sandbox.run(command, log=log):
            raise UnfitEnvironment(
                f"looking into the caches failed with exit status {status}",
                next_step="run `manyforge doctor`",
            )
        for name, usage in json.loads(sandbox.read(sandbox.work / ANSWER_FILE)).items():
            yield CacheState(name=name, place=engine.cache_place(name), usage=Usage(**usage))
