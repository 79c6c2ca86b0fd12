"""`manifest.json`: what each job made, and how. docs/wheelhouse.md describes the format."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from manyforge.errors import UsageError, some_of
from manyforge.files import write_whole
from manyforge.model.results import (
    Artifact,
    JobOutcome,
    Trial,
)
from manyforge.plan.job_facts import JobFacts

FORMAT = 1
MANIFEST = "manifest.json"
REJECTED = "rejected"
LOGS = "logs"
UNKNOWN = "unknown"  # the `cuda` of an external wheel whose label does not say
_MOST_REASONS = 20
Document = TypeVar("Document")


@dataclass(frozen=True, kw_only=True)
class JobRecord(JobOutcome, JobFacts):
    earlier: tuple[Artifact, ...] = ()  # of a past run; kept until this job has a new result
    later_trials: tuple[Trial, ...] = ()  # of the last `manyforge validate` on each Python
    external: bool = False  # built elsewhere, from an unknown source

    def files(self) -> dict[str, Artifact]:
        """All that is listed for this job, by its path in the wheelhouse."""
        listed = {item.file: item for item in self.earlier + self.artifacts}
        return listed | {f"{REJECTED}/{item.file}": item for item in self.rejected}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format: int = FORMAT
    jobs: tuple[JobRecord, ...]
    # Files on their way in or out. They may be absent, and the next run removes them.
    moving: tuple[Artifact, ...] = ()

    def incomplete(self) -> tuple[str, ...]:
        """Why this wheelhouse is not a whole release; empty if it is one."""
        if not self.jobs:
            return ("the manifest lists no job",)
        unfinished = (_why_unfinished(job) for job in self.jobs if not job.ok)
        return (*unfinished, *(tuple(self._mixed_versions()) or self._mixed_sources()))

    def warnings(self) -> Iterator[str]:
        """Each once, with the jobs that gave it."""
        made = [job.provenance for job in self.jobs if job.ok and not job.external]
        if len(commits := {one.commit for one in made} - {None}) > 1:
            yield f"these jobs were built from {len(commits)} commits"
        elif len({one.source for one in made}) > 1 and not all(one.files for one in made):
            yield "these jobs may have been built from different sources"
        said = defaultdict(list)
        for job in self.jobs:
            failed = (one for one in job.later_trials if one.status == "failed")
            later = (f"a later validation failed on Python {t.python}: {t.reason}" for t in failed)
            for warning in dict.fromkeys((*job.warnings, *later)):
                said[warning].append(job.id)
        yield from (f"{some_of(ids)}: {warning}" for warning, ids in said.items())

    def _mixed_sources(self) -> Iterator[str]:
        """A narrowed rerun after a fix leaves the other jobs' files without that fix."""
        passed = [job for job in self.jobs if job.ok and not job.external]
        by_files = all(job.provenance.files for job in passed)  # earlier releases stored none
        groups: dict[str, list[JobRecord]] = defaultdict(list)
        for job in passed:
            if source := job.provenance.files if by_files else job.provenance.commit:
                groups[source].append(job)
        if len(groups) > 1:
            each = "; ".join(map(_built_from, groups.values()))
            yield f"its jobs were built from different sources: {each}"

    def _mixed_versions(self) -> Iterator[str]:
        """A narrowed rerun after a change of version leaves the old version's files behind."""
        seen: dict[str, dict[str, JobRecord]] = defaultdict(dict)
        for job in self.jobs:
            for item in job.artifacts:
                if item.file.endswith(".whl") and item.file.count("-") >= 4:
                    name, version = item.file.split("-")[:2]
                    seen[name].setdefault(version.partition("+")[0], job)
        for name, jobs in seen.items():
            if (
                len({job.id if job.external else job.provenance.source for job in jobs.values()})
                > 1
            ):
                versions = " and ".join(f"{version} (job {j.id})" for version, j in jobs.items())
                yield f"{name} is there as {versions}, built from different sources"


def _built_from(jobs: Sequence[JobRecord]) -> str:
    made = jobs[0].provenance
    commit = f"commit {made.commit[:12]}, " if made.commit else ""
    return f"{some_of([job.id for job in jobs])} ({commit}source {made.source[:12]})"


def _why_unfinished(job: JobRecord) -> str:
    said = {"failed": "failed", "blocked": "was blocked"}.get(job.status, "did not finish")
    cause = job.failure.cause.partition("\n")[0] if job.failure else ""
    return f"job {job.id} {said}" + (f": {cause}" if cause else "")


def shortened(reasons: Sequence[str]) -> list[str]:
    more = len(reasons) - _MOST_REASONS
    return [*reasons[:_MOST_REASONS], f"and {more} more"] if more > 0 else list(reasons)


@cache
def _adapter() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    left_out = None if manifest.moving else {"moving"}
    write_whole(
        folder / MANIFEST, _adapter().dump_json(manifest, indent=2, exclude=left_out) + b"\n"
    )


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(
            f"{folder} is not a wheelhouse: it has no {MANIFEST}",
            next_step="name a folder that `manyforge run` or `manyforge merge` wrote",
        ) from None
    remedy = "move that file away, or use another folder; nothing was changed"
    fault = "is not a manyforge manifest"
    manifest = parse_document(
        data, _adapter(), newest=FORMAT, place=path, fault=fault, remedy=remedy
    )
    if problem := next(_wrong_names(manifest), None):
        raise UsageError(f"{path} {fault}: {problem}", next_step=remedy)
    return manifest


def log_name(job_id: str) -> str:
    return f"{LOGS}/{job_id}.txt"


def is_plain_name(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith(".") and "/" not in name


def _wrong_names(manifest: Manifest) -> Iterator[str]:
    """Names from a manifest become paths, so none may lead out of the folder."""
    ids: set[str] = set()
    paths = [item.file for item in manifest.moving]
    for job in manifest.jobs:
        if job.id in ids:
            yield f"it lists the job {job.id!r} twice"
        ids.add(job.id)
        names = (job.id, *(item.file for item in job.artifacts + job.earlier))
        yield from (f"{name!r} is not a plain name" for name in names if not is_plain_name(name))
        paths += job.files()
    for path in paths:
        if not all(map(is_plain_name, path.split("/"))):
            yield f"{path!r} is not inside the folder"


def parse_document(
    data: bytes,
    adapter: TypeAdapter[Document],
    *,
    newest: int,
    place: Path | str,
    fault: str,
    remedy: str,
) -> Document:
    """Its format is judged before its content, which a later release may have changed."""
    try:
        document = json.loads(data)
        version = document.get("format") if isinstance(document, dict) else None
        if type(version) is not int or version < 1:
            raise ValueError('it has no "format" number')
        if version > newest:
            raise UsageError(
                f"{place} has format {version}, and this manyforge reads format {newest}",
                next_step="upgrade manyforge; nothing was changed",
            )
        return adapter.validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        problem = str(error)
    raise UsageError(f"{place} {fault}: {problem}", next_step=remedy)
