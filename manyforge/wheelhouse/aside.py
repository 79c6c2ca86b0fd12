"""Jobs of earlier runs whose id now stands for another platform, CUDA or torch.

An id names only the axes that vary, so `--platform` or `--cuda` can give it a new meaning. It goes
to the job that runs now. The earlier one is set aside, with its files, as `<id>@<cell>`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from manyforge.plan.job_facts import JobFacts
from manyforge.wheelhouse.manifest import JobRecord

_MARK = "@"  # no planned id holds it


def is_aside(id: str) -> bool:
    return _MARK in id


def aside_id(job: JobFacts) -> str:
    cell = re.sub(r"[^\w.+]", "", job.cell.label)
    return f"{_planned_id(job)}{_MARK}{cell}"


def new_ids(jobs: Mapping[str, JobRecord], wanted: Iterable[JobFacts]) -> dict[str, str]:
    """Old id to new, so that each wanted id is free or stands for the wanted cell."""
    ids = {}
    for job in wanted:
        if holder := jobs.get(job.id):
            # One sdist serves every cell.
            if holder.build == "sdist" or holder.cell.label == job.cell.label:
                continue
            ids[holder.id] = aside_id(holder)
        if aside_id(job) in jobs:
            ids[aside_id(job)] = job.id
    return ids


def renamed(jobs: Iterable[JobRecord], ids: Mapping[str, str]) -> dict[str, JobRecord]:
    """Needs follow, as `validate` and `publish` find by them the wheels that go together."""
    changed = (
        replace(job, id=ids.get(job.id, job.id), needs=tuple(ids.get(id, id) for id in job.needs))
        for job in jobs
    )
    return {job.id: job for job in changed}


def given_up(jobs: Collection[JobRecord]) -> list[str]:
    """Those set aside in a cell where no wheel passed: an attempt, not a part of the release."""
    passed = {job.cell.label for job in jobs if job.ok and job.build == "wheel"}
    return [job.id for job in jobs if is_aside(job.id) and job.cell.label not in passed]


def reminders(jobs: Iterable[JobRecord]) -> Iterator[tuple[str, str]]:
    """A warning for each id under which an earlier run's wheel stays."""
    for job in jobs:
        if is_aside(job.id) and job.ok:
            cell = job.id.partition(_MARK)[2]
            yield _planned_id(job), f"the wheelhouse also keeps an earlier run's wheels for {cell}"


def _planned_id(job: JobFacts) -> str:
    return job.id.partition(_MARK)[0]
