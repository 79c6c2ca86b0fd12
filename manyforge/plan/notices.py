"""What the user should know about a plan, though nothing in it is refused."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from manyforge.model.job import CPU, Job
from manyforge.plan import toolkits, torch_builds
from manyforge.plan.facts import Facts
from manyforge.plan.matrix import cells_of, describe
from manyforge.plan.stages import ResolvedStage

_NATIVE = re.compile(r"-m(?:arch|cpu)=native")


def discovery(stages: Mapping[str, ResolvedStage], *, has_settings: bool) -> Iterator[str]:
    layered = [stage for stage in stages.values() if stage.discovered]
    if layered:
        yield f"Found a layered project: {', '.join(map(_summary, layered))}."
    elif not has_settings:
        yield 'Found no settings: the project is one stage, "wheel".'


def _summary(stage: ResolvedStage) -> str:
    settings = stage.settings
    wheels = f"one {settings.tag} wheel" if settings.tag else "a wheel for each Python"
    source = "" if settings.path == "." else f" from {settings.path}"
    return f"{stage.name} ({'sdist' if settings.build == 'sdist' else wheels}{source})"


def defaults(jobs: Sequence[Job], stages: Mapping[str, ResolvedStage]) -> Iterator[str]:
    if all(
        job.cuda == CPU and not job.torch and not stages[job.stage].axes["cuda"] for job in jobs
    ):
        yield "Found no use of CUDA, so the build has no toolkit; `cuda` asks for one."


def idle_rules(stages: Iterable[ResolvedStage], facts: Facts) -> Iterator[str]:
    """A rule that matches no cell is usually a slip of the pen."""
    used: dict[tuple[str, str], bool] = {}
    for stage in stages:
        if stage.absent:
            continue
        rules = [("exclude", rule) for rule in stage.settings.exclude]
        rules += [("override", change.when) for change in stage.settings.override]
        cells = list(cells_of(stage, facts)) if rules else []
        for kind, rule in rules:
            if not rule.platform:  # the platform comes from the machine
                key = (kind, describe(rule))
                used[key] = used.get(key) or any(cell.is_in(rule) for cell in cells)
    for (kind, cells_named), matched in used.items():
        if not matched:
            yield f"The {kind} for {cells_named} matches no cell."


def about_jobs(jobs: Sequence[Job]) -> Iterator[str]:
    bare = {job.toolkit for job in jobs if job.toolkit and not job.image}
    too_old = sorted(one for one in bare if not toolkits.is_installable(one))
    if too_old:
        yield (
            f"To run CUDA {', '.join(too_old)}, set `image` to a base image that has the toolkit: "
            f"conda-forge has no nvcc before CUDA {toolkits.OLDEST_INSTALLABLE_MAJOR}."
        )
    for job in jobs:
        if job.toolkit and not toolkits.describe(job.toolkit).known:
            yield (
                f"CUDA {job.toolkit} is newer than manyforge's table, so its compiler and "
                "architectures are checked only when a job starts."
            )
        if job.torch and torch_builds.is_newer_than_table(job.torch):
            yield (
                f"torch {job.torch} is newer than manyforge's table, which ends at "
                f"{torch_builds.newest_known()}: all its cells are tried."
            )
        yield from _native_flags(job)


def _native_flags(job: Job) -> Iterator[str]:
    # A line that runs sed most likely takes the flag out.
    lines = [line for line in job.before_all + job.before_build if "sed " not in line]
    places = {"env": job.env, "config-settings": job.config_settings, "shell lines": lines}
    for place, flags in places.items():
        if flags and (found := _NATIVE.search(str(flags))):
            yield (
                f'Stage "{job.stage}" has {found[0]} in its {place}: the wheel may crash on '
                "processors other than the one that builds it."
            )
