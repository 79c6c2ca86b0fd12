"""A whole run: from a plan and a source tree to a wheelhouse."""

import secrets
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from manyforge.client_files import cache_folder
from manyforge.engines.cache_limit import chosen_limit
from manyforge.errors import UnfitEnvironment
from manyforge.host import host_access
from manyforge.logs import Log, Masker
from manyforge.model.job import Job, Plan
from manyforge.model.results import JobResult
from manyforge.processes import ENDING_SIGNALS
from manyforge.run import preflight
from manyforge.run.context import PackedSource, RunContext, RunOptions, engine_for
from manyforge.run.job_cache import JobCache
from manyforge.run.job_flow import JobFlow
from manyforge.run.job_log import JobLog, Observer
from manyforge.run.objects import Objects
from manyforge.run.overlaps import Overlaps
from manyforge.run.prune import limit_job_cache
from manyforge.run.runners.machine_runner import MachineRunner
from manyforge.run.runners.tasks import Dependency, Runner
from manyforge.run.scheduler import Scheduler
from manyforge.run.slice_flow import SliceFlow, as_recorded, jobs_to_slice
from manyforge.run.store import Store
from manyforge.source.snapshot import take_snapshot
from manyforge.storage.open import open_storage
from manyforge.validation.job import passed_env
from manyforge.wheelhouse.folder import Wheelhouse


@dataclass(frozen=True)
class RunResult:
    results: tuple[JobResult, ...]
    exit_code: int


def _open_runner(plan: Plan, options: RunOptions, store: Store, notify: Log) -> Runner:
    if options.scheduler:
        if find_spec("distributed") is None:
            raise UnfitEnvironment(
                "--scheduler needs Dask, which is not installed",
                next_step="install it beside manyforge: pip install 'distributed>=2025.1'",
            )
        from manyforge.run.cluster.runner import ClusterRunner

        return ClusterRunner(plan, options, store, notify)
    return MachineRunner(engine_for(options, notify), store, options.jobs)


@contextmanager
def packed_source(
    plan: Plan, project: Path, tree: Path, output: Path, store: Store, notify: Log
) -> Iterator[PackedSource]:
    with take_snapshot(
        tree / plan.root,
        include=plan.include,
        include_from=project / plan.root,
        leave_out=[output, cache_folder()],
    ) as snapshot:
        for warning in snapshot.warnings:
            notify(warning)
        yield PackedSource(snapshot, store)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A second Ctrl-C must not leave containers behind."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, *ENDING_SIGNALS) if in_main_thread else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _execute(
    run: RunContext,
    plan: Plan,
    borrowed: Mapping[str, Dependency],
    wheelhouse: Wheelhouse,
    observer: Observer,
) -> RunResult:
    began, overlaps = time.time(), Overlaps(plan, run.store.path)
    share, logs, recorded = run.options.slice, dict[str, JobLog](), dict[str, JobResult]()

    def start(job: Job, needed: tuple[Dependency, ...]) -> JobFlow:
        logs[job.id] = JobLog(job, wheelhouse.log_path(job.id), run.masker, observer, began)
        return (SliceFlow if share else JobFlow)(run, job, needed, logs[job.id])

    def record_slice(result: JobResult) -> JobResult:
        record(as_recorded(result, share))
        return result

    def record(result: JobResult) -> JobResult:
        made = result.artifacts + result.rejected + result.debug_files
        files = {file.sha256: run.store.path(file) for file in made}
        if log := logs.pop(result.job.id, None):
            result = replace(result, progress=log.progress)
        if files:  # whoever publishes them later has not seen the start of this run
            early = (*run.source.snapshot.warnings, *preflight.unset_variables([result.job]))
            warnings = (*map(run.masker.mask, early), *result.warnings, *overlaps.warnings(result))
            result = replace(result, warnings=warnings)
        recorded[result.job.id] = result = wheelhouse.record(result, files)
        observer.finished(result, wheelhouse.log_path(result.job.id))
        return result

    scheduler = Scheduler(
        plan.jobs,
        borrowed=borrowed,
        capacity=run.runner.capacity,
        fail_fast=run.options.fail_fast,
        start=start,
        record=record_slice if share else record,
    )
    wheelhouse.begin(plan, run.source.snapshot.version_doubt)
    with ExitStack() as ending:
        try:
            scheduler.run(run.options.stop_at)
        finally:
            ending.enter_context(_undisturbed())
            ending.callback(wheelhouse.finish)
            run.runner.close()
            scheduler.cancel_the_rest()
    return RunResult(tuple(recorded[job.id] for job in plan.jobs), scheduler.exit_code)


def run_plan(
    plan: Plan, project: Path, tree: Path, options: RunOptions, observer: Observer
) -> RunResult:
    preflight.refuse_old_toolkits(plan)
    notify, wheelhouse = observer.notice, Wheelhouse(options.output)
    shared = open_storage(options.cache_url) if options.cache_url else None
    hidden = [value for build in plan.builds for value in passed_env(build.pass_env).values()]
    with ExitStack() as stack:
        chosen_limit()  # refuses a faulty one
        stack.callback(limit_job_cache)
        store = stack.enter_context(closing(Store()))
        borrowed = preflight.borrow(plan, wheelhouse, store)
        runner = stack.enter_context(closing(_open_runner(plan, options, store, notify)))
        preflight.refuse_missing_gpu(plan, options, runner)
        for warning in (
            *preflight.unset_variables(plan.jobs),
            *preflight.low_space(options.output),
        ):
            notify(warning)
        source = stack.enter_context(
            packed_source(plan, project, tree, options.output, store, notify)
        )
        run_id = secrets.token_hex(8)
        cache = JobCache(store, shared=shared, read_only=options.cache_read_only, notify=notify)
        objects = Objects(
            store,
            cache,
            shared,
            run_id=run_id,
            project=project,
            source=source.snapshot.digest,
            notify=notify,
        )
        run = RunContext(
            id=run_id,
            options=options,
            runner=runner,
            store=store,
            cache=cache,
            objects=objects,
            source=source,
            masker=Masker([*hidden, *host_access().secrets]),
            to_slice=jobs_to_slice(plan.jobs),
        )
        try:
            result = _execute(run, plan, borrowed, wheelhouse, observer)
        finally:
            all_arrived = objects.close()
        if options.slice and shared and not all_arrived:
            raise UnfitEnvironment(
                f"the objects of slice {options.slice} did not all reach {shared.url}",
                next_step="check that cache, and run the slice again",
            )
        return result
