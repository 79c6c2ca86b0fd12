"""A job's sandbox, made ready as for a build and then handed to the user."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from manyforge.errors import UsageError
from manyforge.guest.order import BuildOptions
from manyforge.images.spec import build_spec
from manyforge.logs import Log
from manyforge.pipeline import preflight
from manyforge.pipeline.budget import budget_for
from manyforge.pipeline.building import furnish
from manyforge.pipeline.context import RunOptions, engine_for, passed_env
from manyforge.pipeline.run import packed_source
from manyforge.pipeline.store import Store
from manyforge.pipeline.tasks import BuildTask
from manyforge.plan.job import Job, Plan
from manyforge.wheelhouse.folder import Wheelhouse


def open_shell(
    plan: Plan, job: Job, project: Path, tree: Path, options: RunOptions, log: Log
) -> int:
    alone = replace(plan, jobs=(job,), borrowed=plan.all_needs(job))
    preflight.refuse_old_toolkits(alone)
    with ExitStack() as stack:
        store = stack.enter_context(closing(Store()))
        try:
            needed = preflight.borrow(alone, Wheelhouse(options.output), store)
        except UsageError as error:
            raise UsageError(
                f"{job.id} needs the wheels of {', '.join(job.needs)}, "
                f"and {options.output} does not hold them",
                next_step=f"run `manyforge run --only {','.join(job.needs)}` first",
            ) from error
        engine = stack.enter_context(closing(engine_for(options, log)))
        source = stack.enter_context(packed_source(plan, project, tree, options.output, store, log))
        task = BuildTask(
            job=job,
            source=source.packed(),
            needed=tuple(needed.values()),
            options=BuildOptions(epoch=source.snapshot.epoch),
        )
        image = engine.image(build_spec(job), log)
        sandbox = stack.enter_context(engine.sandbox(image, name=job.id, building=True))
        furnish(sandbox, store, task, image, budget_for(engine.machine()))
        command = sandbox.guest_command("shell", str(sandbox.work))
        return sandbox.interact(command, env=passed_env(job))
