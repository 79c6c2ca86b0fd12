"""Apply a project's settings to wheels that were built earlier, perhaps with other flags."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from manyforge.logs import Log
from manyforge.model.job import PROJECT_FOLDER, Job, Plan
from manyforge.project.metadata import Package
from manyforge.settings.file import settings_place
from manyforge.source.snapshot import take_snapshot
from manyforge.validation.subjects import Subject
from manyforge.wheels.names import parse_wheel_name


def is_built_in(folder: Path, subjects: Sequence[Subject]) -> bool:
    """Whether `run` made some of them with that folder's settings. Others get none of its tests."""
    ours = (one.recorded and one.file.resolve().is_relative_to(folder) for one in subjects)
    return any(ours) and bool(settings_place(folder))


def with_settings(subject: Subject, plan: Plan, project: Path, notify: Log) -> Subject:
    job = subject.job
    if job is None or subject.file.suffix != ".whl":
        return subject
    stage = job.stage if subject.recorded else _stage_of(subject.file, plan, project)
    planned = _nearest(job, stage, subject.file, plan)
    if planned is None:
        file = subject.file.name
        notify(f"warning: no stage of {project} makes {file}, so its tests are left out")
        return subject
    if subject.recorded:
        return replace(subject, job=_with_tests(job, planned))
    needed = []
    for other, files in subject.needed:
        its = _nearest(other, _stage_of(files[0], plan, project), files[0], plan)
        needed.append((_with_facts(other, its, files[0]) if its else other, files))
    job = _with_tests(_with_facts(job, planned, subject.file), planned)
    return replace(subject, job=job, needed=tuple(needed))


def packed_source(
    project: Path, plan: Plan, test: str | None, wheels: Sequence[Path], folder: Path
) -> Path | None:
    """The source, if a test or its variables name it. `test` replaces the plan's."""
    commands = [test] if test else [job.tests.command or "" for job in plan.jobs]
    texts = [*commands, *(value for job in plan.jobs for value in job.env.values())]
    if not any("{project}" in text or PROJECT_FOLDER in text for text in texts):
        return None
    tree = project.resolve()
    wheelhouses = [*{wheel.resolve().parent for wheel in wheels} - {tree, *tree.parents}]
    with take_snapshot(tree, include=plan.include, leave_out=wheelhouses) as snapshot:
        snapshot.pack(folder / "source.tar")
    return folder / "source.tar"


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
    return parse_wheel_name(wheel.name).label.endswith(planned.local_version)


def _nearest(job: Job, stage: str | None, wheel: Path, plan: Plan) -> Job | None:
    def likeness(planned: Job) -> tuple[bool, ...]:
        same = (planned.cuda == job.cuda, planned.torch == job.torch, planned.python == job.python)
        return (_has_label(wheel, planned), *same)

    return max((one for one in plan.jobs if one.stage == stage), key=likeness, default=None)


def _stage_of(wheel: Path, plan: Plan, project: Path) -> str | None:
    """By the name in a stage's pyproject.toml; else by the stage's own name, or the root."""
    name = canonicalize_name(parse_wheel_name(wheel.name).name)
    paths = {job.stage: job.path for job in plan.jobs}
    declared = {stage: Package(project, path).name for stage, path in paths.items()}
    unnamed = [stage for stage in paths if not declared[stage]]
    candidates = (
        *(stage for stage in paths if declared[stage] == name),
        *(stage for stage in unnamed if stage in name.split("-")),
        *(stage for stage in unnamed if paths[stage] == "." or len(paths) == 1),
    )
    return next(iter(candidates), None)
