"""Apply a project's settings to wheels that were built earlier, perhaps with other flags."""

import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename

from manyforge.plan.job import Job, Plan
from manyforge.validation.subjects import Subject


def with_settings(subject: Subject, plan: Plan, project: Path) -> Subject | None:
    """None if no stage of the project makes this wheel."""
    job = subject.job
    if job is None or subject.file.suffix != ".whl":
        return subject
    stage = job.stage if subject.recorded else _stage_of(subject.file, plan, project)
    planned = _nearest(job, stage, subject.file, plan)
    if planned is None:
        return None
    if subject.recorded:
        return replace(subject, job=_with_tests(job, planned))
    needed = []
    for other, files in subject.needed:
        its = _nearest(other, _stage_of(files[0], plan, project), files[0], plan)
        needed.append((_with_facts(other, its, files[0]) if its else other, files))
    job = _with_tests(_with_facts(job, planned, subject.file), planned)
    return replace(subject, job=job, needed=tuple(needed))


def _with_tests(job: Job, planned: Job) -> Job:
    """What a manifest does not store."""
    return replace(
        job,
        tests=planned.tests,
        env=planned.env,
        pass_env=planned.pass_env,
        timeout=planned.timeout,
        requires=planned.requires or job.requires,
        repair_exclude=planned.repair_exclude,
        max_size=planned.max_size,
        ignore_checks=planned.ignore_checks,
    )


def _with_facts(job: Job, planned: Job, wheel: Path) -> Job:
    """What a wheel alone does not tell. Its cell is the planned one only if the label agrees."""
    job = replace(
        job,
        cuda_runtime=planned.cuda_runtime,
        cuda_libs=planned.cuda_libs,
        frameworks=planned.frameworks or job.frameworks,
        pythons=planned.pythons if planned.tag else job.pythons,
    )
    same_major = job.cuda.partition(".")[0] == planned.cuda.partition(".")[0]
    if not (_has_label(wheel, planned) and (planned.local_version or same_major)):
        return job
    job = replace(job, torch=planned.torch, torch_index=planned.torch_index)
    return replace(job, cuda=planned.cuda, toolkit=planned.toolkit)


def _has_label(wheel: Path, planned: Job) -> bool:
    return (parse_wheel_filename(wheel.name)[1].local or "").endswith(planned.local_version)


def _nearest(job: Job, stage: str | None, wheel: Path, plan: Plan) -> Job | None:
    def likeness(planned: Job) -> tuple[bool, ...]:
        same = (planned.cuda == job.cuda, planned.torch == job.torch, planned.python == job.python)
        return (_has_label(wheel, planned), *same)

    return max((one for one in plan.jobs if one.stage == stage), key=likeness, default=None)


def _stage_of(wheel: Path, plan: Plan, project: Path) -> str | None:
    """By the name in a stage's pyproject.toml; else by the stage's own name, or the root."""
    name = parse_wheel_filename(wheel.name)[0]
    paths = {job.stage: job.path for job in plan.jobs}
    declared = {
        stage: canonicalize_name(str(_pyproject(project / path).get("project", {}).get("name", "")))
        for stage, path in paths.items()
    }
    unnamed = [stage for stage in paths if not declared[stage]]
    candidates = (
        *(stage for stage in paths if declared[stage] == name),
        *(stage for stage in unnamed if stage in name.split("-")),
        *(stage for stage in unnamed if paths[stage] == "." or len(paths) == 1),
    )
    return next(iter(candidates), None)


def _pyproject(folder: Path) -> dict[str, dict[str, object]]:
    with suppress(OSError, ValueError):
        document = tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))
        return {key: table for key, table in document.items() if isinstance(table, dict)}
    return {}
