"""The guesses behind a plan's jobs, and what is left for the user to decide."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.model.guess import Guess
from manyforge.model.job import Job
from manyforge.model.versions import LATER_PYTHONS, USUAL_PYTHONS, numbers
from manyforge.plan.facts import Facts
from manyforge.plan.guesses import StageGuesses
from manyforge.plan.stages import ResolvedStage
from manyforge.project.cmake import CMakeOptions, read_commands
from manyforge.project.fact import Fact
from manyforge.project.switches import cuda_define, cuda_option

# Any of these may turn CUDA on, or bring kernels, in a way that we cannot see.
_MAY_HELP = ("before_all", "before_build", "pass_env", "include", "image", "ignore_checks")


def explained(
    jobs: Sequence[Job], stages: Mapping[str, ResolvedStage], facts: Facts
) -> Iterator[Guess]:
    for name, stage in stages.items():
        guesses, its_jobs = facts.guesses(name), [job for job in jobs if job.cell.stage == name]
        if its_jobs and guesses.has_one_folder:
            yield from _torch(name, guesses, its_jobs)
            yield from _cuda(stage, facts, its_jobs)
            yield from _other_keys(name, guesses, its_jobs)
            yield from _doubtful_variables(name, guesses, its_jobs)
            yield from _cuda_option(stage, guesses, its_jobs)
            yield from _library_built_apart(stage, facts, its_jobs)
            yield from _other_pythons(stage, facts, its_jobs)
    yield from _unread_submodules(jobs, facts)


def _torch(stage: str, guesses: StageGuesses, jobs: Sequence[Job]) -> Iterator[Guess]:
    sign = guesses.torch and guesses.build.use_of_torch
    if not sign:
        return
    bounds = [f'"{one.value}"' for one in guesses.build.torch_requirements if one.value.specifier]
    fitting = " and ".join([*dict.fromkeys(bounds), "the settings"])
    for torch in dict.fromkeys(job.cell.torch for job in jobs):
        if torch:
            yield sign.guess(stage, {"torch": torch}, f"the newest that fits {fitting}")
        else:
            yield sign.guess(stage, {}, f"no torch of the table fits {fitting}; PyPI's is tried")
    for place in guesses.build.dependencies.unread[:1]:
        reason = "these requirements could not be read; if they limit torch, set `torch`"
        yield replace(place.guess(stage, {}, reason), applied=False)


def _cuda(stage: ResolvedStage, facts: Facts, jobs: Sequence[Job]) -> Iterator[Guess]:
    with_gpu = [job for job in jobs if isinstance(job.cell.accelerator, Cuda)]
    sources, build = facts.project.sources, facts.guesses(stage.name).build
    if with_gpu and not stage.axes["cuda"] and sources.use_of_cuda:
        sign = sources.sign_of_cuda(build.kernels or build.files) or sources.use_of_cuda
        cell = with_gpu[0].cell
        whose = "one that this torch is built for" if cell.torch else "the default version"
        yield sign.guess(stage.name, {"cuda": cell.accelerator.version}, f"it uses CUDA; {whose}")
    if with_gpu and "cuda_libs" not in stage.settings.said():
        for library in build.cuda_libs:
            yield library.guess(stage.name, {"cuda-libs": [library.value]}, "the sources use it")


def _other_keys(stage: str, guesses: StageGuesses, jobs: Sequence[Job]) -> Iterator[Guess]:
    if guesses.tag and any(job.build.wheel.tag for job in jobs):
        yield guesses.tag.guess(stage, {"tag": guesses.tag.value.tag}, "one wheel for many Pythons")
    for need in guesses.requires:
        yield need.guess(stage, {"requires": [need.value]}, "needed, and not declared")
    if guesses.numpy:
        yield guesses.numpy.guess(stage, {"dependencies": ["numpy"]}, "loaded, and not declared")
    if guesses.rust:
        yield guesses.rust.guess(stage, {"packages": [guesses.rust.value]}, "the build runs cargo")
    for found in guesses.variables:
        if any(found.value.name in job.build.env for job in jobs):
            reason = "builds the kernels" if found.value.is_for_cuda else "forces a real build"
            yield found.guess(stage, {"env": {found.value.name: found.value.value}}, reason)


def _doubtful_variables(stage: str, guesses: StageGuesses, jobs: Sequence[Job]) -> Iterator[Guess]:
    uses_gpu = any(job.cell.accelerator.uses_gpu for job in jobs)
    for found in guesses.doubtful_variables:
        name, value = found.value.name, found.value.value
        if uses_gpu or not found.value.is_for_cuda:
            reason = f'the build reads {name}; if a release needs it, make it "{value}" in `env`'
            yield replace(found.guess(stage, {}, reason), applied=False)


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
        yield replace(guess, applied=False, stops_run=fails and not guesses.says(*_MAY_HELP))


def _library_built_apart(
    stage: ResolvedStage, facts: Facts, jobs: Sequence[Job]
) -> Iterator[Guess]:
    """A package that we found below the top may only wrap what the top's CMake has built."""
    build, project = facts.guesses(stage.name).build, facts.project
    uses_gpu = any(job.cell.accelerator.uses_gpu for job in jobs)
    if (
        not (facts.found_package and uses_gpu)
        or build.kernels
        or build.cmake
        or build.package.cargo
    ):
        return
    commands = read_commands(project.tree, ".")
    if not (commands and project.build_of(".").compiles_kernels(also_outside=False)):
        return
    found = cuda_define(commands, CMakeOptions(commands, {}))
    define = f" -D{found.value.name}={found.value.value}" if found else ""
    script = [
        f"cmake -S . -B build -DCMAKE_BUILD_TYPE=Release{define}",
        "cmake --build build && cmake --install build",
    ]
    settings = {"path": build.package.folder, "before-build": script}
    if libraries := {one.value for one in (*build.cuda_libs, *project.build_of(".").cuda_libs)}:
        settings["cuda-libs"] = sorted(libraries)
    reason = f"the package in {build.package.folder} does not compile the kernels, but this does"
    guess = (found or commands[0].place).guess(stage.name, settings, reason)
    yield replace(guess, applied=False, stops_run=True)


def _other_pythons(stage: ResolvedStage, facts: Facts, jobs: Sequence[Job]) -> Iterator[Guess]:
    if stage.axes["python"] or stage.settings.build != "wheel":
        return
    package = facts.project.package(stage.settings.path)
    if computed := package.computed_python_range:
        reason = "`python_requires` is computed, so it was not read; `python` names the Pythons"
        yield replace(computed.guess(stage.name, {}, reason), applied=False)
    if any(job.cell.torch for job in jobs):
        return  # it has all that its torch has
    allowed = facts.allowed_pythons(stage.name, (*USUAL_PYTHONS, *LATER_PYTHONS))
    if left_out := sorted({*allowed} - {*facts.default_pythons(stage.name, None)}, key=numbers):
        reason = f"the project allows Python {' and '.join(left_out)}, which the default leaves out"
        said = package.requires_python if package.requires_python.value else package.declaration
        if said:
            yield replace(
                said.guess(stage.name, {"python": f">={allowed[0]}"}, reason), applied=False
            )


def _unread_submodules(jobs: Sequence[Job], facts: Facts) -> Iterator[Guess]:
    """Only where no use of CUDA was seen, since they may hold it."""
    project = facts.project
    listing = project.package(".").file(".gitmodules")
    for path in project.unread_submodules:
        if not project.sources.use_of_cuda:
            found: Fact[None] = listing.fact(None, re.escape(path))
            reason = f"{path} is not checked out, so it was not read: `git submodule update --init`"
            yield replace(found.guess(jobs[0].cell.stage, {}, reason), applied=False)
