"""One `manyforge validate`: check and try each subject, several at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.checks.expected import Expected, expected_of
from manyforge.checks.run import check_file
from manyforge.engines.protocol import Engine
from manyforge.logs import Log
from manyforge.model.job import DEFAULT_MAX_SIZE, Job
from manyforge.model.results import FileReport, Trial
from manyforge.validation.facts import wheel_facts
from manyforge.validation.index_options import IndexOptions
from manyforge.validation.inferred import with_cuda
from manyforge.validation.job import GpuUse, validate_job
from manyforge.validation.subjects import Subject
from manyforge.wheels.archive import BadArchive

_MOST_AT_ONCE = 4
_KEPT_LINES = 60


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """What flags say. They are stronger than the project's settings."""

    pythons: tuple[str, ...] = ()
    cuda: str | None = None
    cuda_libs: tuple[str, ...] = ()
    test: str | None = None
    test_requires: tuple[str, ...] = ()
    test_with: tuple[tuple[str, ...], ...] = ()
    max_size: int | None = None

    def applied(self, subject: Subject) -> Subject:
        if subject.job is None:
            return subject
        job = subject.job
        tests = replace(
            job.tests,
            command=self.test or job.tests.command,
            requires=job.tests.requires + self.test_requires,
            with_sets=self.test_with or job.tests.with_sets,
        )
        pythons = subject.only_pythons or self.pythons or job.pythons
        job = replace(job, tests=tests, pythons=pythons, cuda_libs=job.cuda_libs + self.cuda_libs)
        if self.max_size is not None:
            job = replace(job, max_size=self.max_size)
        if self.cuda and not subject.recorded:
            job = with_cuda(job, self.cuda)
        return replace(subject, job=job)


@dataclass(frozen=True, kw_only=True)
class Verdict:
    report: FileReport
    size: int
    trials: tuple[Trial, ...] = ()
    output: tuple[str, ...] = ()  # its last lines, unless it was streamed


@dataclass(frozen=True, kw_only=True)
class Session:
    engine: Engine
    overrides: Overrides
    indexes: IndexOptions
    source: Path | None
    gpu: GpuUse
    stream: Callable[[str], None] | None  # takes the output as it comes

    def verdicts(self, subjects: Sequence[Subject]) -> Iterator[Verdict]:
        """In the order in which they end."""
        # Trials on one GPU would compete for its memory.
        shares_gpu = self.gpu != "off" and self.engine.has_gpu()
        pool = ThreadPoolExecutor(
            1 if shares_gpu else min(self.engine.machine().cores, _MOST_AT_ONCE)
        )
        try:
            for future in as_completed([pool.submit(self._judge, one) for one in subjects]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # closing the engine ends the rest

    def _judge(self, subject: Subject) -> Verdict:
        subject = self.overrides.applied(subject)
        report = check_file(subject.file, self._expected(subject))
        output: deque[str] = deque(maxlen=_KEPT_LINES)

        def log(line: str) -> None:
            if self.stream:
                self.stream(f"{subject.job.id if subject.job else ''}: {line}")
            else:
                output.append(line)

        trials = self._trials(subject, subject.job, log) if subject.job else ()
        size = subject.file.stat().st_size
        return Verdict(report=report, size=size, trials=trials, output=tuple(output))

    def _expected(self, subject: Subject) -> Expected:
        job = subject.job
        siblings = [file for _, files in subject.needed for file in files if file.suffix == ".whl"]
        if job and subject.recorded:
            return expected_of(job, siblings=siblings)
        if job is None:
            return Expected(max_size=self.overrides.max_size)
        chosen = self.overrides.max_size is not None or job.max_size != DEFAULT_MAX_SIZE
        return Expected(
            max_size=job.max_size if chosen else None,
            ignore=job.ignore_checks,
            outside_libraries=job.repair_exclude,
            siblings=tuple(siblings),
        )

    def _trials(self, subject: Subject, job: Job, log: Log) -> tuple[Trial, ...]:
        if subject.file.suffix != ".whl":
            return ()
        try:
            wheel = wheel_facts(subject.file)
            # Of several Pythons that were asked for, each wheel takes those that it is for.
            pythons = tuple(filter(wheel.serves, job.pythons)) or job.pythons[:1]
            return validate_job(
                self.engine,
                replace(job, pythons=pythons),
                [subject.file],
                needed=subject.needed,
                source=self.source,
                gpu=self.gpu,
                log=log,
                indexes=self.indexes,
            )
        except BadArchive as error:
            file = subject.file.name
            return (Trial(file=file, python=job.python, status="failed", reason=error.cause),)
