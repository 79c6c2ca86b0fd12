"""Bring the files to the destination, and read those that it holds already."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from manyforge.errors import ForgeError
from manyforge.files import sha256_of
from manyforge.publish.candidates import Candidate
from manyforge.publish.catalog import Catalog, IndexedFile
from manyforge.publish.diff import NEW_VERSION, Diff
from manyforge.publish.distributions import Metadata, read_metadata
from manyforge.publish.parallel import Watcher, each
from manyforge.storage.protocol import Progress, Storage
from manyforge.wheels.archive import BadArchive


def upload(storage: Storage, candidates: Sequence[Candidate], watcher: Watcher) -> None:
    def send(candidate: Candidate, progress: Progress) -> None:
        entry = candidate.entry
        assert entry.sha256
        created = storage.create(candidate.path, entry.key, entry.sha256, progress)
        if not created and storage.sha256(entry.key) != entry.sha256:
            raise ForgeError(
                f"{storage.url}/{entry.key} was published with other bytes a moment ago",
                next_step=NEW_VERSION,
            )
        # Only now is it certain that the name is this file's.
        _write_metadata(storage, candidate)

    largest_first = sorted(candidates, key=lambda candidate: -candidate.entry.size)
    each("uploading", send, largest_first, watcher, size=sum(c.entry.size for c in candidates))


def complete(storage: Storage, catalog: Catalog, found: Diff, watcher: Watcher) -> None:
    """Finish the files that an interrupted publish, or another tool, left."""
    announced = {(entry.key, entry.metadata_sha256) for entry in catalog.listed}
    unfinished = [
        candidate
        for candidate in found.present
        if (candidate.entry.key, candidate.entry.metadata_sha256) not in announced
        or (candidate.metadata and candidate.entry.metadata_key not in found.sizes)
    ]

    def finish(candidate: Candidate, _progress: Progress) -> None:
        storage.apply_acl(candidate.entry.key)
        _write_metadata(storage, candidate)

    each("completing", finish, unfinished, watcher)


def _write_metadata(storage: Storage, candidate: Candidate) -> None:
    if candidate.metadata is not None:
        storage.write(candidate.entry.metadata_key, candidate.metadata)


def adopt(storage: Storage, strays: Sequence[IndexedFile], watcher: Watcher) -> list[IndexedFile]:
    """Read each file once, for its digest and metadata. It stays where and as it is."""

    def read(entry: IndexedFile, progress: Progress) -> IndexedFile | None:
        with tempfile.TemporaryDirectory(prefix="manyforge-") as folder:
            copy = Path(folder, entry.file)
            if not storage.download(entry.key, copy, progress):
                return None
            try:
                metadata = read_metadata(copy)
            except BadArchive as error:
                watcher.warn(f"{entry.key} is listed without metadata: {error.cause}")
                metadata = Metadata()
            if metadata.text is not None:
                storage.write(entry.metadata_key, metadata.text)
            return entry.changed(
                size=copy.stat().st_size,
                sha256=sha256_of(copy),
                requires_python=metadata.requires_python,
                metadata_sha256=metadata.sha256,
            )

    read_ones = each("adopting", read, strays, watcher, size=sum(entry.size for entry in strays))
    return [entry for entry in read_ones if entry]
