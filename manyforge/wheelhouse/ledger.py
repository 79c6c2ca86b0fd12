"""Changes to a wheelhouse's files and manifest, in an order that survives a kill at any point."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.files import locked
from manyforge.results import Artifact
from manyforge.wheelhouse.manifest import (
    MANIFEST,
    JobRecord,
    Manifest,
    read_manifest,
    write_manifest,
)
from manyforge.wheelhouse.records import keeping_files, without_files
from manyforge.wheelhouse.staging import STATE, has_size_of, holds

DISPLACED = "displaced"


@dataclass(frozen=True)
class Arrival:
    record: JobRecord
    staged: Mapping[str, Path]  # by path in the wheelhouse


class Ledger:
    """The manifest in memory. Use it only within `held()`, as other runs share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs: dict[str, JobRecord] = {}
        self._seen: bytes | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        with locked(self.folder / STATE / "lock"):
            seen, self._seen = self._seen, None  # after an error, memory is not to be trusted
            if seen is None or seen != self._stored():
                self._load()
            yield
            self._seen = self._stored()

    def manifest(self) -> Manifest:
        return Manifest(jobs=tuple(self.jobs.values()))

    def expect(self, records: Iterable[JobRecord]) -> None:
        """List jobs as unfinished, and stop listing files that somebody removed or changed."""
        for record in list(self.jobs.values()):
            files = record.files().items()
            if gone := [path for path, item in files if not has_size_of(self.folder / path, item)]:
                self.jobs[record.id] = without_files(record, gone, "was removed or changed")
        for record in records:
            self.jobs[record.id] = keeping_files(record, self.jobs.get(record.id))
        write_manifest(self.folder, self.manifest())

    def admit(self, arrivals: Sequence[Arrival]) -> None:
        """Unlist the files that will change, change them, and only then list the new ones."""
        after = self._with(arrivals)
        old, new = _files(self.jobs.values()), _files(after.values())
        leaving = {path: item for path, item in old.items() if new.get(path) != item}
        coming = {path: item for path, item in new.items() if old.get(path) != item}
        if leaving or coming:
            between = (
                without_files(job, leaving, "was being replaced") for job in self.jobs.values()
            )
            moving = (
                replace(item, file=path) for path, item in [*leaving.items(), *coming.items()]
            )
            write_manifest(self.folder, Manifest(jobs=tuple(between), moving=tuple(moving)))
        for path, item in leaving.items():
            self._remove_if_ours(path, item)
        for arrival in arrivals:
            for path, staged in arrival.staged.items():
                if warning := self._place(staged, path, new[path]):
                    record = after[arrival.record.id]
                    after[record.id] = replace(record, warnings=(*record.warnings, warning))
        self.jobs = after
        write_manifest(self.folder, self.manifest())

    def displace(self, name: str) -> str:
        """Move aside a file that is in our way and is not ours. Return where it went."""
        for number in itertools.count():
            aside = Path(DISPLACED, str(number) if number else "", Path(name).name)
            if not os.path.lexists(self.folder / aside):
                break
        (self.folder / aside).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).rename(self.folder / aside)
        return str(aside)

    def _with(self, arrivals: Sequence[Arrival]) -> dict[str, JobRecord]:
        jobs = dict(self.jobs)
        for arrival in arrivals:
            record = arrival.record
            waiting = record.status == "cancelled"
            jobs[record.id] = keeping_files(record, jobs.get(record.id)) if waiting else record
        makers = {path: arrival.record for arrival in arrivals for path in arrival.staged}
        new = _files(arrival.record for arrival in arrivals)
        replaced = defaultdict(list)
        for job in list(jobs.values()):
            taken = [path for path, item in job.files().items() if new.get(path, item) != item]
            if not taken:
                continue
            maker = makers[taken[0]]
            jobs[job.id] = without_files(job, taken, f"was replaced by job {maker.id}")
            if job.ok and not jobs[job.id].files():
                # Most often the same cell, under the id that it had before the matrix changed.
                del jobs[job.id]
                replaced[maker.id].append(f"{taken[0]} replaces that of the earlier job {job.id}")
        for id, warnings in replaced.items():
            jobs[id] = replace(jobs[id], warnings=(*jobs[id].warnings, *warnings))
        return jobs

    def _place(self, staged: Path, path: str, artifact: Artifact) -> str | None:
        target, warning = self.folder / path, None
        if target.exists() and target.samefile(staged):
            staged.unlink()
            return None
        if os.path.lexists(target) and not holds(target, artifact):
            warning = f"{path} was there with other bytes, and is now {self.displace(path)}"
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)
        return warning

    def _remove_if_ours(self, path: str, artifact: Artifact) -> None:
        if holds(self.folder / path, artifact):
            (self.folder / path).unlink()

    def _stored(self) -> bytes:
        path = self.folder / MANIFEST
        return path.read_bytes() if path.exists() else b""

    def _load(self) -> None:
        there = (self.folder / MANIFEST).exists()
        manifest = read_manifest(self.folder) if there else Manifest(jobs=())
        self.jobs = {job.id: job for job in manifest.jobs}
        if manifest.moving:
            for item in manifest.moving:
                self._remove_if_ours(item.file, item)
            write_manifest(self.folder, self.manifest())


def _files(records: Iterable[JobRecord]) -> dict[str, Artifact]:
    return {path: item for record in records for path, item in record.files().items()}
