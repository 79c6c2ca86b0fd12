"""A build task in a sandbox: its share of the machine, files in, the build, files out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from manyforge.compilers.memory import FIRST_GUESS, HEADROOM, LEAST_GUESS
from manyforge.engines.calling import NoAnswer, call
from manyforge.engines.protocol import Machine, Sandbox
from manyforge.errors import UnfitEnvironment
from manyforge.in_container import request as names
from manyforge.in_container.request import Budget, BuildOutcome, BuildRequest
from manyforge.logs import Log
from manyforge.model.image import Image
from manyforge.model.results import Artifact, Failure
from manyforge.reports.manifest import is_plain_name
from manyforge.run.runners.exporting import exporting, put_objects
from manyforge.run.runners.tasks import BuildTask, TaskResult
from manyforge.run.store import Store
from manyforge.wheels.stripping import DEBUG_ARCHIVE

MEMORY_FOR_A_JOB = 2 * 2**30
# More jobs at once would only queue for the compilers.
MOST_JOBS = 8


def upload_inputs(
    sandbox: Sandbox, store: Store, task: BuildTask, image: Image, budget: Budget
) -> BuildRequest:
    python = task.spec.cell.python
    if image.uv is None or python not in image.pythons:
        raise UnfitEnvironment(
            f"the image {image.name} lacks uv or Python {python}",
            next_step="remove it with `manyforge image prune`, and run again",
        )
    sandbox.unpack(store.path(task.source), sandbox.project)
    needed = {sandbox.work / "needed" / wheel.file: wheel for wheel in task.needed}
    for target, wheel in needed.items():
        sandbox.put(store.path(wheel), target)
    if task.objects:
        put_objects(sandbox, store, task.objects)
    return BuildRequest(
        name=task.name,
        spec=task.spec,
        options=task.options,
        budget=budget,
        work=str(sandbox.work),
        project=str(sandbox.project),
        caches=str(sandbox.caches),
        python=image.pythons[python],
        uv=image.uv,
        driver_stub=image.driver_stub,
        needed_wheels=tuple(map(str, needed)),
    )


def _fitting(machine: Machine, memory: int) -> int:
    return max(1, int(machine.memory * HEADROOM) // memory)


def jobs_at_once(machine: Machine) -> int:
    """More than the cores: the shims limit the compilers, and most jobs wait for shared objects."""
    return min(_fitting(machine, MEMORY_FOR_A_JOB), MOST_JOBS)


def budget_for(machine: Machine, *, frugal: bool = False) -> Budget:
    """The shims admit each compile by its memory. `frugal` is for work that they do not see."""
    if frugal:
        fewer = max(1, min(machine.cores, _fitting(machine, FIRST_GUESS)) // 2)
        return Budget(compilers=fewer, parallel=fewer, frugal=True)
    if machine.system == "Windows":  # which has no shims
        fitting = min(machine.cores, _fitting(machine, FIRST_GUESS))
        return Budget(compilers=fitting, parallel=fitting)
    compilers = min(machine.cores, _fitting(machine, LEAST_GUESS))
    return Budget(compilers=compilers, parallel=compilers + 2)  # as ninja's own default


def _fetch(sandbox: Sandbox, store: Store, path: PurePosixPath) -> Artifact:
    sandbox.get(path, scratch := store.scratch())
    return store.add(scratch, path.name)


def _debug_files(
    sandbox: Sandbox, store: Store, task: BuildTask, files: Sequence[str]
) -> tuple[Artifact, ...]:
    if not (task.spec.strip and files):
        return ()
    try:
        sandbox.get(sandbox.work / names.OUTPUT_FOLDER / DEBUG_ARCHIVE, scratch := store.scratch())
    except FileNotFoundError:
        return ()
    # The parts of a combined wheel all have that wheel's name.
    stem, label = files[0].removesuffix(".whl"), task.spec.cell.accelerator.label
    return (store.add(scratch, f"{stem}.zip" if label in stem else f"{stem}-{label}.zip"),)


def build_in(
    sandbox: Sandbox, store: Store, task: BuildTask, image: Image, budget: Budget, log: Log
) -> TaskResult:
    request = upload_inputs(sandbox, store, task, image, budget)

    def failed(cause: str, next_step: str) -> TaskResult:
        outcome = BuildOutcome(failure=Failure(cause=cause, next_step=next_step))
        return TaskResult(image=image, outcome=outcome)

    try:
        with exporting(sandbox, store, task.objects, log) as output_log:
            outcome = call(
                sandbox,
                "build",
                request,
                BuildOutcome,
                what="the build",
                log=output_log,
                env=task.passed_env,
                timeout=task.timeout,
            )
    except TimeoutError:
        cause = f"the build took longer than its limit of {task.timeout:g} s"
        return failed(cause, "raise `timeout`; the finished compiles are reused")
    except NoAnswer as error:
        return replace(failed(error.cause, "read the log"), out_of_memory=error.out_of_memory)
    log(names.STEP_MARK + "collect")
    if not all(map(is_plain_name, outcome.files)):
        return failed("the build named a file outside its output folder", "read the log")
    output = sandbox.work / names.OUTPUT_FOLDER
    killed = bool(outcome.failure) and (outcome.compiler_killed or sandbox.ran_out_of_memory())
    return TaskResult(
        image=image,
        outcome=outcome,
        artifacts=tuple(_fetch(sandbox, store, output / name) for name in outcome.files),
        debug_files=_debug_files(sandbox, store, task, outcome.files),
        out_of_memory=killed,
    )
