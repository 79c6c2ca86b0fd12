"""Jobs of earlier runs whose id now stands for another platform, CUDA or torch.

An id names only the axes that vary, so `--platform` or `--cuda` can give it a new meaning. The job
that runs now gets the plain id. The earlier job keeps its files under the qualified id
`<id>@<cell>`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from manyforge.plan.stored_job import StoredJob
from manyforge.reports.manifest import JobRecord

_MARK = "@"  # no planned id holds it


def is_qualified(id: str) -> bool:
    return _MARK in id


def qualified_id(job: StoredJob) -> str:
    cell = re.sub(r"[^\w.+]", "", job.cell.label)
    return f"{_planned_id(job)}{_MARK}{cell}"


def new_ids(jobs: Mapping[str, JobRecord], wanted: Iterable[StoredJob]) -> dict[str, str]:
    """Map old ids to new ones, so that each wanted id is free or stands for the wanted cell."""
    ids = {}
    for job in wanted:
        if holder := jobs.get(job.id):
            # One sdist serves every cell.
            if holder.build == "sdist" or holder.cell.label == job.cell.label:
                continue
            ids[holder.id] = qualified_id(holder)
        if qualified_id(job) in jobs:
            ids[qualified_id(job)] = job.id
    return ids


def renamed(jobs: Iterable[JobRecord], ids: Mapping[str, str]) -> dict[str, JobRecord]:
    """Rename jobs and their `needs`, which tell `validate` and `publish` what goes together."""
    changed = (
        replace(job, id=ids.get(job.id, job.id), needs=tuple(ids.get(id, id) for id in job.needs))
        for job in jobs
    )
    return {job.id: job for job in changed}


def abandoned(jobs: Collection[JobRecord]) -> list[str]:
    """Return the qualified ids in cells where no wheel passed. They are no part of the release."""
    passed = {job.cell.label for job in jobs if job.ok and job.build == "wheel"}
    return [job.id for job in jobs if is_qualified(job.id) and job.cell.label not in passed]


def reminders(jobs: Iterable[JobRecord]) -> Iterator[tuple[str, str]]:
    """Yield a warning for each id under which an earlier run's wheel stays."""
    for job in jobs:
        if is_qualified(job.id) and job.ok:
            cell = job.id.partition(_MARK)[2]
            yield _planned_id(job), f"the wheelhouse also keeps an earlier run's wheels for {cell}"


def _planned_id(job: StoredJob) -> str:
    return job.id.partition(_MARK)[0]
