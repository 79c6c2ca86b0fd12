"""A build task in a sandbox: its share of the machine, files in, the build, files out."""

import pickle
from pathlib import PurePosixPath

from pydantic import TypeAdapter, ValidationError

from manyforge.engines.protocol import KILLED, Machine, Sandbox
from manyforge.errors import UnfitEnvironment
from manyforge.in_container import request as names
from manyforge.in_container.request import Budget, BuildOutcome, BuildRequest
from manyforge.in_container.serving import ANSWER_FILE, REQUEST_FILE
from manyforge.logs import Log
from manyforge.model.image import Image
from manyforge.model.results import Artifact, Failure
from manyforge.model.versions import USUAL_PYTHONS
from manyforge.run.store import Store
from manyforge.run.tasks import BuildTask, TaskResult
from manyforge.wheelhouse.manifest import is_plain_name

# nvcc takes 3 to 5 GB for a file that includes a framework's headers.
MEMORY_FOR_A_COMPILER = 4 * 2**30
MEMORY_FOR_A_JOB = 2 * 2**30
HEADROOM = 0.85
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
        sandbox.put(store.path(task.objects), sandbox.work / names.OBJECTS_IN)
    request = BuildRequest(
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
    sandbox.put(pickle.dumps(request), sandbox.work / REQUEST_FILE)
    return request


def _fitting(machine: Machine, memory: int) -> int:
    return max(1, int(machine.memory * HEADROOM) // memory)


def jobs_at_once(machine: Machine) -> int:
    """More than the cores: the shims limit the compilers, and most jobs wait for shared objects."""
    wanted = max(machine.cores + 1, len(USUAL_PYTHONS))
    return min(wanted, _fitting(machine, MEMORY_FOR_A_JOB), MOST_JOBS)


def budget_for(machine: Machine, *, frugal: bool = False) -> Budget:
    compilers = min(machine.cores, _fitting(machine, MEMORY_FOR_A_COMPILER))
    if frugal:
        fewer = max(1, compilers // 2)
        return Budget(compilers=fewer, parallel=fewer, frugal=True)
    return Budget(compilers=compilers, parallel=compilers + 1)


def _fetch(sandbox: Sandbox, store: Store, path: PurePosixPath) -> Artifact:
    sandbox.get(path, scratch := store.scratch())
    return store.add(scratch, path.name)


def _objects(sandbox: Sandbox, store: Store) -> Artifact | None:
    """Those that were exported, however the build ended."""
    try:
        return _fetch(sandbox, store, sandbox.work / names.OBJECTS_OUT)
    except FileNotFoundError:
        return None


def _failed(cause: str, next_step: str) -> BuildOutcome:
    return BuildOutcome(failure=Failure(cause=cause, next_step=next_step))


def _outcome(sandbox: Sandbox, status: int) -> BuildOutcome:
    broken = _failed(f"the build ended abruptly, with exit status {status}", "read the log")
    if status:
        return broken
    try:
        outcome = TypeAdapter(BuildOutcome).validate_json(sandbox.read(sandbox.work / ANSWER_FILE))
    except (FileNotFoundError, ValidationError):
        return broken
    return outcome if all(map(is_plain_name, outcome.files)) else broken


def build_in(sandbox: Sandbox, store: Store, task: BuildTask, image: Image, log: Log) -> TaskResult:
    command = sandbox.module_command("build", str(sandbox.work))
    try:
        status = sandbox.run(command, log=log, env=task.passed_env, timeout=task.timeout)
    except TimeoutError:
        cause = f"the build took longer than its limit of {task.timeout:g} s"
        outcome = _failed(cause, "raise `timeout`")
        objects = _objects(sandbox, store)
        return TaskResult(image=image, outcome=outcome, objects=objects, timed_out=True)
    log(names.STEP_MARK + "collect")
    outcome, objects = _outcome(sandbox, status), _objects(sandbox, store)
    if outcome.failure:
        killed = outcome.compiler_killed or status == KILLED or sandbox.ran_out_of_memory()
        return TaskResult(image=image, outcome=outcome, objects=objects, out_of_memory=killed)
    output = sandbox.work / names.OUTPUT_FOLDER
    artifacts = tuple(_fetch(sandbox, store, output / name) for name in outcome.files)
    return TaskResult(image=image, outcome=outcome, artifacts=artifacts, objects=objects)
