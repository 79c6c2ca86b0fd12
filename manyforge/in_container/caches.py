"""Measure and prune the caches that sandboxes share: `caches FOLDER WORK_FOLDER PRUNING`."""

import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from manyforge.compiler_cache.prune import prune, usage

ANSWER_FILE = "caches.json"


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """The defaults remove nothing."""

    older_than: float | None = None
    max_size: int | None = None
    everything: bool = False
    downloads: bool = False


@dataclass(frozen=True, kw_only=True)
class Usage:
    size: int
    freed: int


def _size_of(folder: Path) -> int:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                stat = os.lstat(f"{parent}/{name}")
                sizes[stat.st_ino] = stat.st_size
    return sum(sizes.values())


def _objects(folder: Path, pruning: Pruning) -> Usage:
    _, before = usage(folder)
    if pruning.everything or pruning.older_than is not None or pruning.max_size is not None:
        prune(
            folder,
            older_than=pruning.older_than,
            max_size=pruning.max_size,
            everything=pruning.everything,
        )
    _, after = usage(folder)
    return Usage(size=after, freed=max(0, before - after))


def _downloads(folder: Path, pruning: Pruning) -> Usage:
    before = _size_of(folder)
    if not pruning.downloads:
        return Usage(size=before, freed=0)
    shutil.rmtree(folder, ignore_errors=True)  # a mount point itself stays
    after = _size_of(folder)
    return Usage(size=after, freed=before - after)


def main(caches: str, work: str, request: str) -> None:
    pruning = Pruning(**json.loads(request))
    answer = {
        "objects": asdict(_objects(Path(caches, "objects"), pruning)),
        "downloads": asdict(_downloads(Path(caches, "downloads"), pruning)),
    }
    Path(work, ANSWER_FILE).write_text(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
