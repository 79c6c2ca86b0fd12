"""Apply a project's settings to wheels that were built earlier, perhaps with other flags."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from manyforge.logs import Log
from manyforge.model.cell import Cell
from manyforge.model.expected import DEFAULT_MAX_SIZE
from manyforge.model.job import Job, Plan, ValidationSpec
from manyforge.plan.stored_job import with_unstored
from manyforge.project.metadata import Package
from manyforge.settings.file import check_project, settings_place
from manyforge.source.snapshot import take_snapshot
from manyforge.validation.subjects import FileToValidate
from manyforge.wheels.names import parse_wheel_name


def is_built_in(folder: Path, subjects: Sequence[FileToValidate]) -> bool:
    """Tell whether `run` built some of the files with that folder's settings."""
    ours = (
        subject.recorded and subject.file.resolve().is_relative_to(folder) for subject in subjects
    )
    return any(ours) and bool(settings_place(folder))


def needs_plan(project: Path, subjects: Sequence[FileToValidate]) -> bool:
    """The tests of an archive may lie in a folder that is no Python project."""
    check_project(project)
    return any(subject.file.suffix == ".whl" for subject in subjects) or bool(
        settings_place(project)
    )


def with_settings(
    subject: FileToValidate, plan: Plan, project: Path, notify: Log
) -> FileToValidate:
    spec, file = subject.spec, subject.file
    if spec is None or file.suffix != ".whl":
        return subject
    stage = spec.cell.stage if subject.recorded else _stage_of(file, plan, project)
    planned = _nearest(spec.cell, stage, file, plan)
    if planned is None:
        notify(f"warning: no stage of {project} makes {file.name}, so its tests are left out")
        return subject
    is_limited = subject.recorded or planned.checks.max_size != DEFAULT_MAX_SIZE
    checks = replace(
        subject.checks,
        max_size=planned.checks.max_size if is_limited else None,
        ignore=planned.checks.ignore,
        outside_libraries=planned.checks.outside_libraries,
        for_pypi=subject.checks.for_pypi or planned.checks.for_pypi,
    )
    if subject.recorded:
        spec = _with_indexes(_with_tests(spec, planned.validation), planned.validation)
        return replace(subject, checks=checks, spec=spec)
    needed = []
    for other, files in subject.needed:
        job = _nearest(other.cell, _stage_of(files[0], plan, project), files[0], plan)
        needed.append((_with_facts(other, job, files[0]) if job else other, files))
    spec = _with_tests(_with_facts(spec, planned, file), planned.validation)
    return replace(subject, checks=checks, spec=spec, needed=tuple(needed))


def packed_source(
    project: Path, plan: Plan, test: str | None, wheels: Sequence[Path], folder: Path
) -> Path | None:
    """Pack the source if a test or its variables name it. `test` replaces the plan's."""
    planned = [spec.tests for job in plan.jobs for spec in job.validation.groups()]
    commands = [test] if test else [tests.command or "" for tests in planned]
    texts = [*commands, *(value for tests in planned for value in tests.env.values())]
    if not any("{project}" in text for text in texts):
        return None
    tree = (project / plan.root).resolve()
    wheelhouses = [*{wheel.resolve().parent for wheel in wheels} - {tree, *tree.parents}]
    with take_snapshot(tree, include=plan.include, leave_out=wheelhouses) as snapshot:
        snapshot.pack(folder / "source.tar")
    return folder / "source.tar"


def _with_tests(spec: ValidationSpec, planned: ValidationSpec) -> ValidationSpec:
    """`repair-exclude` decides which `test-packages` may supply a library, so it goes with them."""
    runtime = replace(spec.runtime, repair_exclude=planned.runtime.repair_exclude)
    return with_unstored(replace(spec, runtime=runtime), planned)


def _with_indexes(spec: ValidationSpec, planned: ValidationSpec) -> ValidationSpec:
    """A manifest hides an index's password, and an older one lacks the indexes of parts."""
    indexes = {part.cell: part.torch_index for part in planned.groups()}
    parts = (
        replace(part, torch_index=indexes.get(part.cell, part.torch_index)) for part in spec.also_in
    )
    return replace(spec, torch_index=indexes.get(spec.cell, spec.torch_index), also_in=tuple(parts))


def _with_facts(spec: ValidationSpec, job: Job, wheel: Path) -> ValidationSpec:
    """Add what a bare wheel does not tell. It gets the planned cell only if its label agrees."""
    planned = job.validation
    spec = replace(
        spec,
        runtime=replace(planned.runtime, toolkit=spec.runtime.toolkit),
        frameworks=planned.frameworks or spec.frameworks,
        also_in=planned.also_in,
        pythons=planned.pythons if job.build.wheel.tag else spec.pythons,
    )
    fits = job.build.wheel.local_version or spec.cell.accelerator.can_use(job.cell.accelerator)
    if not (fits and _has_label(wheel, job)):
        return spec
    cell = replace(spec.cell, accelerator=job.cell.accelerator, torch=job.cell.torch)
    return replace(spec, cell=cell, runtime=planned.runtime, torch_index=planned.torch_index)


def _has_label(wheel: Path, job: Job) -> bool:
    name, label = parse_wheel_name(wheel.name), job.build.wheel.local_version
    if name.variant:  # then its cell's accelerator is named there, and not in the label
        label = label.replace(job.cell.accelerator.label, "").strip(".")
    return name.label.endswith(label)


def _nearest(cell: Cell, stage: str | None, wheel: Path, plan: Plan) -> Job | None:
    def likeness(job: Job) -> tuple[bool, ...]:
        planned = job.cell
        same = (
            planned.accelerator == cell.accelerator,
            planned.torch == cell.torch,
            planned.python == cell.python,
        )
        return (_has_label(wheel, job), *same)

    return max((job for job in plan.jobs if job.cell.stage == stage), key=likeness, default=None)


def _stage_of(wheel: Path, plan: Plan, project: Path) -> str | None:
    """Find a wheel's stage by its project name, else by the stage's name, else the root."""
    name = canonicalize_name(parse_wheel_name(wheel.name).name)
    paths = {job.cell.stage: job.build.path for job in plan.jobs}
    declared = {stage: Package(project / plan.root, path).name for stage, path in paths.items()}
    unnamed = [stage for stage in paths if not declared[stage]]
    candidates = (
        *(stage for stage in paths if declared[stage] == name),
        *(stage for stage in unnamed if stage in name.split("-")),
        *(stage for stage in unnamed if paths[stage] == "." or len(paths) == 1),
    )
    return next(iter(candidates), None)
