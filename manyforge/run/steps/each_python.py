"""A job whose guessed tag the back end does not give: it then has a wheel for each Python."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from manyforge.model.job import Job, ValidationSpec
from manyforge.model.results import Artifact, JobResult
from manyforge.run.job_log import JobLog
from manyforge.run.runners.tasks import Dependency, only_wheels
from manyforge.run.steps.summing import summed
from manyforge.wheels.tagging import has_tag, is_for_python


def with_other_pythons(
    first: JobResult, build: Callable[[Job], JobResult], log: JobLog
) -> JobResult:
    """Build for each Python that the job's first wheel, `first`, does not serve."""
    job, results = first.job, [first]
    if not (first.ok and job.per_python):
        return first
    for other in job.per_python:
        files = [wheel.file for result in results for wheel in result.artifacts]
        python = other.cell.python
        if python == job.cell.python or any(is_for_python(file, python) for file in files):
            continue
        log.line(f"manyforge: the back end's tag does not cover Python {python}; building for it")
        result = build(other)
        if result.failure:
            failure = replace(result.failure, cause=f"for Python {python}: {result.failure.cause}")
            return summed(job, [*results, result]).with_failure(failure)
        # A back end that names a later Python than the one that builds gives one name twice.
        if {wheel.file for wheel in result.artifacts}.isdisjoint(files):
            results.append(result)
    return _as_built(summed(job, results))


def _as_built(result: JobResult) -> JobResult:
    job, files = result.job, [wheel.file for wheel in result.artifacts]
    if not all(has_tag(file, job.build.wheel.tag) for file in files):
        job = replace(job, build=replace(job.build, wheel=replace(job.build.wheel, tag=None)))
    warnings = (
        f"the back end tags no wheel for Python {python}; take it out of `python`"
        for python in job.validation.pythons
        if not any(is_for_python(file, python) for file in files)
    )
    return replace(result, job=job, warnings=(*result.warnings, *warnings))


def trial_groups(result: JobResult) -> Iterator[tuple[tuple[Artifact, ...], ValidationSpec]]:
    """The job's wheels, each with the Pythons that it is for."""
    spec, wheels = result.job.validation, only_wheels(result.artifacts)
    groups: dict[tuple[str, ...], tuple[Artifact, ...]] = {}
    for wheel in wheels:
        own = tuple(python for python in spec.pythons if is_for_python(wheel.file, python))
        pythons = own if own and result.job.per_python else spec.pythons
        groups[pythons] = (*groups.get(pythons, ()), wheel)
    for pythons, its_wheels in groups.items():
        yield its_wheels, replace(spec, pythons=pythons)


def for_python(needed: tuple[Dependency, ...], python: str) -> tuple[Dependency, ...]:
    """Narrow each needed job to the wheels that a build for this Python can install."""

    def narrowed(need: Dependency) -> Dependency:
        fitting = [wheel for wheel in need.wheels if is_for_python(wheel.file, python)]
        return replace(need, wheels=tuple(fitting[:1])) if fitting and need.job.per_python else need

    return tuple(map(narrowed, needed))
