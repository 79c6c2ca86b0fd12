"""Changes to a wheelhouse's files and manifest, in an order that survives a kill at any point."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.client_files import locked
from manyforge.model.results import Artifact
from manyforge.reports.failed_trials import FailedTrial, after_trials, bounded
from manyforge.reports.manifest import (
    MANIFEST,
    JobRecord,
    Manifest,
    log_name,
    read_manifest,
    write_manifest,
)
from manyforge.wheelhouse import other_cells
from manyforge.wheelhouse.records import keeping_files, with_warning, without_files
from manyforge.wheelhouse.staging import STATE, copy_log, has_size_of, holds

DISPLACED = "displaced"


@dataclass(frozen=True)
class StagedJob:
    record: JobRecord
    files: Mapping[str, Path]  # by path in the wheelhouse
    was_tried: bool  # just now; a shard's pass may be older than another shard's failure


class Ledger:
    """The manifest in memory. Use it only within `held()`, as other runs share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs: dict[str, JobRecord] = {}
        self.failed_trials: tuple[FailedTrial, ...] = ()
        self._seen: bytes | None = None
        self._expected: dict[str, JobRecord] = {}
        self._borrowed: list[JobRecord] = []

    @contextmanager
    def held(self) -> Iterator[None]:
        with locked(self.folder / STATE / "lock"):
            seen, self._seen = self._seen, None  # after an error, memory is not to be trusted
            if seen is None or seen != self._stored():
                self._load()
            yield
            self._seen = self._stored()

    def manifest(self) -> Manifest:
        listed = {item.sha256 for item in _files(self.jobs.values()).values()}
        failed = bounded(self.failed_trials, listed)
        return Manifest(jobs=tuple(self.jobs.values()), failed_trials=failed)

    def expect(self, records: Iterable[JobRecord], borrowed: Iterable[JobRecord]) -> None:
        """List jobs as unfinished, and stop listing files that somebody removed or changed."""
        for record in list(self.jobs.values()):
            files = record.files().items()
            if gone := [path for path, item in files if not has_size_of(self.folder / path, item)]:
                self.jobs[record.id] = without_files(record, gone, "was removed or changed")
        self._expected = {record.id: record for record in records}
        self._borrowed = list(borrowed)
        self._take_ids()
        for record in self._expected.values():
            self.jobs[record.id] = keeping_files(record, self.jobs.get(record.id))
        write_manifest(self.folder, self.manifest())

    def admit(self, incoming: Sequence[StagedJob]) -> None:
        """Unlist the files that will change, change them, and only then list the new ones."""
        self._take_ids()  # another run may have taken them meanwhile
        after = self._with(incoming)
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
            meanwhile = replace(self.manifest(), jobs=tuple(between), moving=tuple(moving))
            write_manifest(self.folder, meanwhile)
        for path, item in leaving.items():
            self._remove_if_ours(path, item)
        for staged_job in incoming:
            for path, staged in staged_job.files.items():
                if warning := self._place(staged, path, new[path]):
                    after[staged_job.record.id] = with_warning(after[staged_job.record.id], warning)
        for id in filter(other_cells.is_qualified, self.jobs.keys() - after.keys()):
            (self.folder / log_name(id)).unlink(missing_ok=True)
        self.jobs = after
        for staged_job in (staged_job for staged_job in incoming if staged_job.was_tried):
            for sha256, trials in staged_job.record.trials_by_sha256().items():
                self.failed_trials = after_trials(self.failed_trials, sha256, trials, in_run=True)
        write_manifest(self.folder, self.manifest())

    def forget(self, ids: Iterable[str]) -> None:
        """Only jobs without artifacts. What they left as rejected goes too."""
        jobs = [job for id in ids if (job := self.jobs.get(id)) and not job.artifacts]
        for job in jobs:
            del self.jobs[job.id]
        write_manifest(self.folder, self.manifest())
        for path, item in _files(jobs).items():
            self._remove_if_ours(path, item)

    def displace(self, name: str) -> str:
        """Move aside a file that is in our way and is not ours. Return where it went."""
        for number in itertools.count():
            place = Path(DISPLACED, str(number) if number else "", Path(name).name)
            if not os.path.lexists(self.folder / place):
                break
        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).rename(self.folder / place)
        return str(place)

    def _take_ids(self) -> None:
        """Make each id of this run stand for this run's cell."""
        lent = (job for job in self._borrowed if other_cells.qualified_id(job) in self.jobs)
        ids = other_cells.new_ids(self.jobs, [*self._expected.values(), *lent])
        if not ids:
            return
        self.jobs = other_cells.renamed(self.jobs.values(), ids)
        for old, new in ids.items():
            # A copy, as a living run may still need the log under its usual name.
            copy_log(self.folder / log_name(old), self.folder / log_name(new))
            if other_cells.is_qualified(old):
                (self.folder / log_name(old)).unlink(missing_ok=True)
            elif old in self._expected:
                self.jobs.setdefault(old, self._expected[old])

    def _with(self, incoming: Sequence[StagedJob]) -> dict[str, JobRecord]:
        jobs = dict(self.jobs)
        for staged_job in incoming:
            record = staged_job.record
            waiting = record.status in ("cancelled", "sliced")
            jobs[record.id] = keeping_files(record, jobs.get(record.id)) if waiting else record
        jobs = _without_replaced(jobs, incoming)
        for id in other_cells.abandoned(jobs.values()):
            if id not in self._expected:
                del jobs[id]
        arrived = {staged_job.record.id for staged_job in incoming}
        for id, warning in list(other_cells.reminders(jobs.values())):
            if id in arrived:
                jobs[id] = with_warning(jobs[id], warning)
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
        self.failed_trials = manifest.failed_trials
        if manifest.moving:
            for item in manifest.moving:
                self._remove_if_ours(item.file, item)
            write_manifest(self.folder, self.manifest())


def _without_replaced(
    before: Mapping[str, JobRecord], incoming: Sequence[StagedJob]
) -> dict[str, JobRecord]:
    """Take a file name away from its earlier job once another job gives it new bytes."""
    makers = {path: staged_job.record.id for staged_job in incoming for path in staged_job.files}
    new = _files(staged_job.record for staged_job in incoming)
    jobs, heirs = dict(before), {}
    for job in before.values():
        taken = [path for path, item in job.files().items() if new.get(path, item) != item]
        if not taken:
            continue
        maker = makers[taken[0]]
        jobs[job.id] = without_files(job, taken, f"was replaced by job {maker}")
        if job.ok and not replace(jobs[job.id], debug_files=()).files():
            # Most often the same cell, under the id that it had before the matrix changed.
            del jobs[job.id]
            heirs[job.id] = maker
            warning = f"{taken[0]} replaces that of the earlier job {job.id}"
            jobs[maker] = with_warning(jobs[maker], warning)
    return other_cells.renamed(jobs.values(), heirs) if heirs else jobs


def _files(records: Iterable[JobRecord]) -> dict[str, Artifact]:
    return {path: item for record in records for path, item in record.files().items()}
