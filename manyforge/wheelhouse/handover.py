"""A wheelhouse's files on their way between CI jobs, through the cache instead of an artifact."""

from pathlib import Path

from manyforge.reports.manifest import MANIFEST, read_manifest
from manyforge.storage.protocol import Storage

BLOBS = "blobs"  # the job cache keeps its files there too, so each wheel is stored once


def move_to_cache(folder: Path, cache: Storage) -> None:
    """Move the wheels and sdists to the cache. The manifest, reports and logs stay."""
    for path, digest in _listed(folder).items():
        if not cache.exists(key := f"{BLOBS}/{digest}"):
            cache.upload(path, key)
        path.unlink()


def fetch_from_cache(folder: Path, cache: Storage) -> None:
    """Download the files that the folder lacks. `merge` verifies each one afterwards."""
    for path, digest in _listed(folder).items():
        if digest.isalnum() and not path.exists():
            cache.download(f"{BLOBS}/{digest}", path)


def _listed(folder: Path) -> dict[Path, str]:
    jobs = read_manifest(folder).jobs if (folder / MANIFEST).exists() else ()
    return {folder / path: item.sha256 for job in jobs for path, item in job.files().items()}
