"""The output folder of one run, or of one merge."""

import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from manyforge.errors import ForgeError, UsageError
from manyforge.files import write_whole
from manyforge.model.job import Job, Plan
from manyforge.model.results import Artifact, JobResult, Trial
from manyforge.plan.stored_job import StoredJob, stored_job
from manyforge.reports.failed_trials import FailedTrial, after_trials, joined
from manyforge.reports.github import append_summary
from manyforge.reports.manifest import (
    DEBUG,
    LOGS,
    MANIFEST,
    REJECTED,
    JobRecord,
    Manifest,
    is_plain_name,
    log_name,
    read_manifest,
    write_manifest,
)
from manyforge.reports.page import MARK, report_page
from manyforge.reports.report import TITLE, report
from manyforge.source.versions import VersionDoubt
from manyforge.wheelhouse.ledger import DISPLACED, Ledger, StagedJob
from manyforge.wheelhouse.records import (
    FileNames,
    left_to_its_system,
    needs_its_system,
    record_of,
    storable,
    unfinished,
    with_later_trials,
    without_later_failures,
)
from manyforge.wheelhouse.staging import STATE, Staging, holds

REPORT, PAGE = "report.md", "report.html"
_OPENINGS = {REPORT: TITLE, PAGE: MARK}  # by which ours are told from the user's files
_OURS = (
    ".gitignore",
    STATE,
    "*.whl",
    "*.tar.gz",
    MANIFEST,
    REPORT,
    PAGE,
    LOGS,
    DEBUG,
    REJECTED,
    DISPLACED,
)

# Writing the manifest takes time in step with its length. A long one is therefore written for
# several jobs together when they finish in a rush, as they do when all come from the cache.
_SHORT_MANIFEST = 200
_WRITES_IN_A_RUSH = 10
_RUSH_SECONDS = 5.0


class Wheelhouse:
    """Call `begin`, then `record` for each job, then `finish`, all from one thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ledger = Ledger(path)
        self._names = FileNames()
        self._sources: dict[str, Path] = {}  # a job may be given another's pure wheel
        self._staging: Staging | None = None
        self._incoming: list[StagedJob] = []
        self._written_at = 0.0
        self._version_doubt: VersionDoubt | None = None
        self._lendable: dict[str, JobRecord] | None = None

    def log_path(self, job_id: str) -> Path:
        return self.path / log_name(job_id)

    def artifacts_of(self, job: Job) -> tuple[tuple[Artifact, Path], ...]:
        """Return the files of an earlier run for this job, if all are there and unchanged."""
        record = self._record_for(job)
        found = tuple((item, self.path / item.file) for item in record.artifacts) if record else ()
        return found if all(holds(path, item) for item, path in found) else ()

    def has_excluded(self, job: Job) -> bool:
        """Whether an earlier run found that the project excludes this job's Python."""
        return (record := self._record_for(job)) is not None and record.status == "excluded"

    def _record_for(self, job: Job) -> JobRecord | None:
        if self._lendable is None:
            jobs = read_manifest(self.path).jobs if (self.path / MANIFEST).exists() else ()
            self._lendable = {record.id: record for record in jobs if record.ok}
        candidates = [self._lendable[job.id]] if job.id in self._lendable else []
        records = (*candidates, *self._lendable.values())
        return next((record for record in records if _same_cell(record, stored_job(job))), None)

    def begin(self, plan: Plan, version_doubt: VersionDoubt | None = None) -> None:
        self._version_doubt = version_doubt
        self._refuse_a_file()
        awaited = [stored_job(job) for job in plan.elsewhere if not self._record_for(job)]
        self.expect(map(stored_job, plan.jobs), map(stored_job, plan.borrowed), awaited)

    def expect(
        self,
        jobs: Iterable[StoredJob],
        borrowed: Iterable[StoredJob] = (),
        elsewhere: Iterable[StoredJob] = (),
    ) -> None:
        """Open the folder and list these jobs as unfinished, which is how a kill leaves them."""
        self._refuse_a_file()
        if (self.path / MANIFEST).exists():
            read_manifest(self.path)  # refuse before anything is written
        with self._ledger.held():
            self._hide_from_git()
            (self.path / LOGS).mkdir(exist_ok=True)
            self._staging = Staging(self.path)
            for name in filter(self._is_our_report, _OPENINGS):
                (self.path / name).unlink()  # it speaks of results that are being replaced
            records = [*map(unfinished, jobs), *map(left_to_its_system, elsewhere)]
            self._ledger.expect(records, map(unfinished, borrowed))
        self._written_at = time.monotonic()

    def record(self, result: JobResult, files: Mapping[str, Path]) -> JobResult:
        """Take in a job's files, given by SHA-256. Return the result as the manifest has it."""
        for item in result.artifacts + result.rejected + result.debug_files:
            if not is_plain_name(item.file) or item.file in _OURS:
                raise ForgeError(
                    f"job {result.job.id} gave a file named {item.file!r}",
                    next_step="make its build write a wheel or an sdist with a usual name",
                )
        stored = self.add(record_of(result, self._version_doubt), files, was_tried=True)
        return replace(
            result,
            status=stored.status,
            artifacts=stored.artifacts,
            rejected=stored.rejected,
            failure=stored.failure,
            warnings=stored.warnings,
        )

    def add(
        self, record: JobRecord, files: Mapping[str, Path], *, was_tried: bool = False
    ) -> JobRecord:
        assert self._staging, "begin() comes first"
        self._sources.update((item.sha256, files[item.sha256]) for item in record.files().values())
        record = self._names.claim(record)
        staged = {
            path: self._staging.add(self._sources[item.sha256], item, self.path / path)
            for path, item in record.files().items()
        }
        self._incoming.append(StagedJob(record, staged, was_tried))
        if not self._is_due():
            return record
        self._admit()
        return self._ledger.jobs[record.id]

    def finish(self, *, summary: bool = True) -> Manifest:
        """Write the reports and GitHub's step summary. This is safe after an error or a Ctrl-C."""
        try:
            self._admit()
            with self._ledger.held():
                manifest = self._ledger.manifest()
                text = self._write_reports(manifest)
        finally:
            if self._staging:
                self._staging.close()
        if summary:
            append_summary(text)
        return manifest

    def forget_jobs(self, ids: Iterable[str]) -> None:
        """Drop failed jobs whose place a new plan takes, which may not have them."""
        with self._ledger.held():
            self._ledger.forget(ids)

    def add_trials(self, trials: Mapping[Artifact, Sequence[Trial]]) -> None:
        """Keep what `manyforge validate` found for these files, and write the reports again."""
        with self._ledger.held():
            ledger, found = self._ledger, {item: storable(tried) for item, tried in trials.items()}
            for job in list(ledger.jobs.values()):
                new = [trial for item in job.artifacts for trial in found.get(item, ())]
                ledger.jobs[job.id] = with_later_trials(job, new)
            for item, tried in found.items():
                failed = ledger.failed_trials
                ledger.failed_trials = after_trials(failed, item.sha256, tried, in_run=False)
            self._save()

    def add_failures(self, failures: Iterable[FailedTrial]) -> None:
        """Take over the failed trials of another wheelhouse."""
        with self._ledger.held():
            self._ledger.failed_trials = joined(self._ledger.failed_trials, failures)
            write_manifest(self.path, self._ledger.manifest())

    def forget_failures(self, files: Collection[str]) -> list[FailedTrial]:
        """Drop the failed trials of these files, and return them."""
        with self._ledger.held():
            ledger, before = self._ledger, self._ledger.failed_trials
            jobs = list(ledger.jobs.values())
            digests = {item.sha256 for job in jobs for item in job.artifacts if item.file in files}
            ledger.jobs = {job.id: without_later_failures(job, files) for job in jobs}
            ledger.failed_trials = tuple(old for old in before if old.sha256 not in digests)
            self._save()
        return [old for old in before if old.sha256 in digests]

    def mark_all_published(self) -> None:
        """Leave a manifest from which `publish` learns that it has nothing to do."""
        self._refuse_a_file()
        with self._ledger.held():
            if not self._ledger.jobs:
                self._hide_from_git()
                write_manifest(self.path, Manifest(jobs=(), all_published=True))

    def faults(self) -> tuple[str, ...]:
        """Return `Manifest.faults`, or nothing if the folder has no manifest."""
        return read_manifest(self.path).faults() if (self.path / MANIFEST).exists() else ()

    def awaited(self) -> list[JobRecord]:
        """Return the jobs that were left to a run on another system."""
        jobs = read_manifest(self.path).jobs if (self.path / MANIFEST).exists() else ()
        return [job for job in jobs if job.failure and job.failure == needs_its_system(job)]

    def _refuse_a_file(self) -> None:
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise UsageError(
                f"the output folder {self.path} is not a folder",
                next_step="name another with --output",
            )

    def _save(self) -> None:
        write_manifest(self.path, self._ledger.manifest())
        self._write_reports(self._ledger.manifest())

    def _is_due(self) -> bool:
        listed = len(self._ledger.jobs)
        return (
            listed <= _SHORT_MANIFEST
            or len(self._incoming) * _WRITES_IN_A_RUSH >= listed
            or time.monotonic() - self._written_at >= _RUSH_SECONDS
        )

    def _admit(self) -> None:
        incoming, self._incoming = self._incoming, []
        if incoming:
            with self._ledger.held():
                self._ledger.admit(incoming)
            self._written_at = time.monotonic()

    def _write_reports(self, manifest: Manifest) -> str:
        texts = {REPORT: report(manifest), PAGE: report_page(manifest, self.path)}
        for name, text in texts.items():
            if os.path.lexists(self.path / name) and not self._is_our_report(name):
                self._ledger.displace(name)
            write_whole(self.path / name, text.encode())
        return texts[REPORT]

    def _is_our_report(self, name: str) -> bool:
        path = self.path / name
        return path.is_file() and path.read_bytes().startswith(_OPENINGS[name].encode())

    def _hide_from_git(self) -> None:
        if os.path.lexists(self.path / ".gitignore"):
            return
        shared = any(path.name != STATE for path in self.path.iterdir())
        patterns = [f"/{name}" for name in _OURS] if shared else ["*"]
        write_whole(self.path / ".gitignore", "".join(f"{line}\n" for line in patterns).encode())


def _same_cell(record: JobRecord, job: StoredJob) -> bool:
    for_each_python = job.build == "wheel" and job.tag != "py3-none"
    return record.cell.sharing_group == job.cell.sharing_group and (
        not for_each_python or set(job.pythons) <= {record.python, *record.pythons}
    )
