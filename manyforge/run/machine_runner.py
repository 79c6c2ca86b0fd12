"""The runner for one machine. A cluster's workers each have one too."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt
from tenacity.wait import wait_exponential

from manyforge.engines.protocol import Engine
from manyforge.errors import ForgeError, SandboxLost
from manyforge.images.spec import Image, ImageSpec, build_spec
from manyforge.in_container.request import STEP_MARK
from manyforge.logs import Log
from manyforge.model.job import Job
from manyforge.model.results import Trial
from manyforge.run.budget import budget_for, jobs_at_once
from manyforge.run.building import build_in, upload_inputs
from manyforge.run.store import Store
from manyforge.run.tasks import BuildTask, TaskResult, ValidationTask
from manyforge.validation.job import validate_job

T = TypeVar("T")
_TRIES = 3


def _despite_hiccups(work: Callable[[], T], log: Log) -> T:
    """A lost connection earns another try, in a fresh sandbox. A failed compile never does."""

    def announce(state: RetryCallState) -> None:
        log(f"manyforge: {state.outcome and state.outcome.exception()}; trying again")

    return Retrying(
        retry=retry_if_exception_type(SandboxLost),
        stop=stop_after_attempt(_TRIES),
        wait=wait_exponential(),
        before_sleep=announce,
        reraise=True,
    )(work)


class MachineRunner:
    def __init__(self, engine: Engine, store: Store, jobs: int | None = None) -> None:
        self._engine = engine
        self._store = store
        self._machine = engine.machine()
        self._impossible: dict[ImageSpec, ForgeError] = {}
        # Without containers, every build needs the same folders.
        self.capacity = (jobs or jobs_at_once(self._machine)) if engine.isolated else 1

    def has_gpu(self, job: Job) -> bool:
        return job.arch == self._machine.arch and self._engine.has_gpu()

    def image(self, job: Job, log: Log) -> Image:
        spec = build_spec(job)
        if spec in self._impossible:
            raise self._impossible[spec]
        try:
            return _despite_hiccups(lambda: self._engine.image(spec, log), log)
        except ForgeError as error:
            self._impossible[spec] = error
            raise

    def build(self, task: BuildTask, log: Log) -> TaskResult:
        image = self.image(task.job, log)

        def attempt() -> TaskResult:
            log(STEP_MARK + "start")
            with self._engine.sandbox(image, name=task.job.id, building=True) as sandbox:
                budget = budget_for(self._machine, frugal=task.frugal)
                upload_inputs(sandbox, self._store, task, image, budget)
                return build_in(sandbox, self._store, task, image, log)

        return _despite_hiccups(attempt, log)

    def validate(self, task: ValidationTask, log: Log) -> tuple[Trial, ...]:
        path = self._store.path

        def attempt() -> tuple[Trial, ...]:
            return validate_job(
                self._engine,
                replace(task.job, env={**task.passed_env, **task.job.env}, pass_env=()),
                [path(wheel) for wheel in task.wheels],
                needed=[(one.job, [path(wheel) for wheel in one.wheels]) for one in task.needed],
                source=path(task.source) if task.source else None,
                gpu=task.gpu,
                log=log,
            )

        return _despite_hiccups(attempt, log)

    def close(self) -> None:
        self._engine.close()
