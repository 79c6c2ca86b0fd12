"""Measure and prune the caches that sandboxes share."""

import os
from dataclasses import dataclass
from pathlib import Path

from manyforge.compilers.cache.prune import prune, usage
from manyforge.in_container.downloads import Downloads
from manyforge.in_container.scratch import SCRATCH_FOLDER, remove_abandoned
from manyforge.in_container.serving import serve

USUAL_LIMITS = {"jobs": 20 * 10**9, "objects": 20 * 10**9, "downloads": 40 * 10**9}
LIMIT_VARIABLE = "MANYFORGE_CACHE_BYTES"  # the user's limit, as a sandbox gets it


@dataclass(frozen=True, kw_only=True)
class Pruning:
    """The defaults remove nothing."""

    older_than: float | None = None
    max_size: int | None = None
    everything: bool = False
    downloads: bool = False


@dataclass(frozen=True, kw_only=True)
class PruneRequest:
    caches: str
    pruning: Pruning | None  # None: only cut the objects to their limit, and measure nothing


@dataclass(frozen=True, kw_only=True)
class Usage:
    size: int
    freed: int


def size_limit(cache: str) -> int:
    return int(os.environ.get(LIMIT_VARIABLE) or USUAL_LIMITS[cache])


def objects_fit(folder: Path) -> bool:
    return usage(folder)[1] <= size_limit("objects")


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
    downloads = Downloads(folder)
    remove_abandoned(folder / SCRATCH_FOLDER)
    before = sum(entry.size for entry in downloads.entries())
    max_size = -1 if pruning.downloads else pruning.max_size
    if max_size is None and pruning.older_than is None:
        return Usage(size=before, freed=0)
    downloads.prune(older_than=pruning.older_than, max_size=max_size)
    after = sum(entry.size for entry in downloads.entries())
    return Usage(size=after, freed=max(0, before - after))


def main(request: PruneRequest) -> dict[str, Usage]:
    objects, downloads = Path(request.caches, "objects"), Path(request.caches, "downloads")
    if pruning := request.pruning:
        return {"objects": _objects(objects, pruning), "downloads": _downloads(downloads, pruning)}
    if not objects_fit(objects):
        prune(objects, older_than=None, max_size=size_limit("objects"), everything=False)
    return {}


if __name__ == "__main__":
    serve(main)
