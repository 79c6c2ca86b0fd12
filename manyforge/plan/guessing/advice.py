"""The guesses that a plan does not apply, because they are the user's to decide."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.model.guess import Guess
from manyforge.model.job import Job
from manyforge.model.versions import LATER_PYTHONS, USUAL_PYTHONS, numbers
from manyforge.plan.context import PlanContext
from manyforge.plan.guessing.guesses import StageGuesses
from manyforge.plan.stages import ResolvedStage
from manyforge.project.cmake import CMakeOptions, read_commands
from manyforge.project.switches import cuda_define, cuda_option

# Any of these keys may turn CUDA on, or bring kernels, in a way that a plan cannot see.
_MAY_HELP = ("before_all", "before_build", "pass_env", "include", "image", "ignore_checks")


def advice(jobs: Sequence[Job], context: PlanContext) -> list[Guess]:
    found: list[Guess] = []
    for name, stage in context.stages.items():
        guesses, stage_jobs = context.guesses(name), [job for job in jobs if job.cell.stage == name]
        if stage_jobs and stage.has_one_folder:
            found += _unread_requirements(name, guesses)
            found += _unset_switches(name, guesses, stage_jobs)
            found += _cuda_option(stage, guesses, stage_jobs)
            found += _library_built_apart(stage, context, stage_jobs)
            found += _other_pythons(stage, context, stage_jobs)
    found += _unread_submodules(jobs, context)
    return [replace(guess, applied=False) for guess in found]


def _unread_requirements(stage: str, guesses: StageGuesses) -> Iterator[Guess]:
    if guesses.torch and (unread := guesses.build.dependencies.unread):
        reason = "these requirements could not be read; if they limit torch, set `torch`"
        yield unread[0].guess(stage, {}, reason)


def _unset_switches(stage: str, guesses: StageGuesses, jobs: Sequence[Job]) -> Iterator[Guess]:
    """They have no patch, or `init` would write it."""
    switches = (found for job in jobs for found in guesses.switches_for(job.cell, known=False))
    for found in dict.fromkeys(switches):
        name, value = found.value.name, found.value.value
        reason = f'the build reads {name}; if a release needs it, make it "{value}" in `env`'
        yield found.guess(stage, {}, reason)


def _cuda_option(
    stage: ResolvedStage, guesses: StageGuesses, jobs: Sequence[Job]
) -> Iterator[Guess]:
    with_gpu = [job for job in jobs if isinstance(job.cell.accelerator, Cuda)]
    if stage.settings.build != "wheel" or (stage.axes["cuda"] and not with_gpu):
        return
    if found := cuda_option(guesses.build.package, guesses.build.cmake, guesses.settings_text):
        option = found.value
        reason = f"the {option.kind} {option.name} leaves CUDA off"
        if not option.settings:
            reason += f'; give the RustExtension features=["{option.name}"]'
        settings = {**option.settings, **({} if with_gpu else {"cuda": DEFAULT_CUDA})}
        fails = option.is_certain and any(job.checks.needs_device_code for job in with_gpu)
        guess = found.guess(stage.name, settings, reason)
        yield replace(guess, stops_run=fails and not guesses.says(*_MAY_HELP))


def _library_built_apart(
    stage: ResolvedStage, context: PlanContext, jobs: Sequence[Job]
) -> Iterator[Guess]:
    """A package below the top may only wrap a library that the top's CMake builds."""
    build, project = context.guesses(stage.name).build, context.project
    uses_gpu = any(job.cell.accelerator.uses_gpu for job in jobs)
    if not (context.has_guessed_path and uses_gpu):
        return
    if build.kernels or build.cmake or build.package.cargo:
        return
    commands, top = read_commands(project.tree, "."), project.build_of(".")
    if not (commands and top.compiles_kernels(also_outside=False)):
        return
    found = cuda_define(commands, CMakeOptions(commands, {}))
    define = f" -D{found.value.name}={found.value.value}" if found else ""
    script = [
        f"cmake -S . -B build -DCMAKE_BUILD_TYPE=Release{define}",
        "cmake --build build && cmake --install build",
    ]
    settings = {"path": build.package.folder, "before-build": script}
    if libraries := {library.value for library in (*build.cuda_libs, *top.cuda_libs)}:
        settings["cuda-libs"] = sorted(libraries)
    reason = f"the package in {build.package.folder} does not compile the kernels, but this does"
    guess = (found or commands[0].place).guess(stage.name, settings, reason)
    yield replace(guess, stops_run=True)


def _other_pythons(
    stage: ResolvedStage, context: PlanContext, jobs: Sequence[Job]
) -> Iterator[Guess]:
    if stage.axes["python"] or stage.settings.build != "wheel":
        return
    package = context.project.package(stage.settings.path)
    if computed := package.computed_python_range:
        reason = "`python_requires` is computed, so it was not read; `python` names the Pythons"
        yield computed.guess(stage.name, {}, reason)
    if any(job.cell.torch for job in jobs):
        return  # the stage already has every Python of its torch
    allowed = context.pythons.allowed(stage.name, (*USUAL_PYTHONS, *LATER_PYTHONS))
    left_out = sorted({*allowed} - {*context.pythons.default(stage.name, None)}, key=numbers)
    evidence = package.requires_python if package.requires_python.value else package.declaration
    if left_out and evidence:
        reason = f"the project allows Python {' and '.join(left_out)}, which the default leaves out"
        yield evidence.guess(stage.name, {"python": f">={allowed[0]}"}, reason)


def _unread_submodules(jobs: Sequence[Job], context: PlanContext) -> Iterator[Guess]:
    """They matter only if no use of CUDA was seen elsewhere."""
    project = context.project
    if not project.unread_submodules or project.sources.use_of_cuda:
        return
    listing = project.package(".").file(".gitmodules")
    for path in project.unread_submodules:
        reason = f"{path} is not checked out, so it was not read: `git submodule update --init`"
        yield listing.fact(path, re.escape(path)).guess(jobs[0].cell.stage, {}, reason)
