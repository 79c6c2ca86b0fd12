"""One `manyforge validate`: check and try each subject, several at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.accelerators import accelerator_of
from manyforge.checks.run import check_file
from manyforge.engines.protocol import Engine
from manyforge.in_container.validation.request import IndexOptions
from manyforge.logs import Log
from manyforge.model.job import Tests, ValidationSpec
from manyforge.model.results import FileReport, Trial
from manyforge.validation.archive import ArchiveValidation, archive_spec, read_archive
from manyforge.validation.job import GpuUse, validate_wheels
from manyforge.validation.local_wheel import LocalWheel, read_wheel
from manyforge.validation.subjects import FileToValidate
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

    def applied(self, subject: FileToValidate) -> FileToValidate:
        if self.max_size is not None:
            subject = replace(subject, checks=replace(subject.checks, max_size=self.max_size))
        if subject.spec is None:
            return subject
        spec = subject.spec.with_tests(self._tests)
        cell = spec.cell
        runtime = replace(spec.runtime, cuda_libs=spec.runtime.cuda_libs + self.cuda_libs)
        if self.cuda and not subject.recorded:
            cell = replace(cell, accelerator=accelerator_of(self.cuda))
            runtime = replace(runtime, toolkit=cell.accelerator, base=None)
        pythons = subject.only_pythons or self.pythons or spec.pythons
        return replace(subject, spec=replace(spec, cell=cell, pythons=pythons, runtime=runtime))

    def _tests(self, tests: Tests) -> Tests:
        return replace(
            tests,
            command=self.test or tests.command,
            requires=tests.requires + self.test_requires,
            with_sets=self.test_with or tests.with_sets,
        )


@dataclass(frozen=True, kw_only=True)
class ValidatedFile:
    subject: FileToValidate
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

    def verdicts(self, subjects: Sequence[FileToValidate]) -> Iterator[ValidatedFile]:
        """Yield each file's result as soon as it is ready."""
        # Trials on one GPU would compete for its memory.
        shares_gpu = self.gpu != "off" and self.engine.has_gpu()
        pool = ThreadPoolExecutor(
            1 if shares_gpu else min(self.engine.machine().cores, _MOST_AT_ONCE)
        )
        try:
            for future in as_completed([pool.submit(self._judge, subject) for subject in subjects]):
                yield future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # closing the engine ends the rest

    def _judge(self, subject: FileToValidate) -> ValidatedFile:
        archive = (
            None if subject.spec or subject.file.suffix == ".whl" else read_archive(subject.file)
        )
        if archive:
            subject = replace(subject, name=subject.file.name, spec=archive_spec(archive))
        subject = self.overrides.applied(subject)
        siblings = (file for _, files in subject.needed for file in files if file.suffix == ".whl")
        report = check_file(subject.file, replace(subject.checks, siblings=tuple(siblings)))
        output: deque[str] = deque(maxlen=_KEPT_LINES)

        def log(line: str) -> None:
            if self.stream:
                self.stream(f"{subject.name}: {line}")
            else:
                output.append(line)

        trials = self._trials(subject, subject.spec, log) if subject.spec else ()
        if archive and subject.spec:
            trials = (self._trial_of_archive(archive, subject.spec, log),)
        size = subject.file.stat().st_size
        return ValidatedFile(
            subject=subject, report=report, size=size, trials=trials, output=tuple(output)
        )

    def _trial_of_archive(self, archive: LocalWheel, spec: ValidationSpec, log: Log) -> Trial:
        return ArchiveValidation(
            engine=self.engine,
            archive=archive,
            spec=spec,
            source=self.source,
            gpu=self.gpu,
            log=log,
        ).run()

    def _trials(self, subject: FileToValidate, spec: ValidationSpec, log: Log) -> tuple[Trial, ...]:
        if subject.file.suffix != ".whl":
            return ()
        try:
            wheel = read_wheel(subject.file)
            # Of several Pythons that were asked for, each wheel takes those that it is for.
            pythons = tuple(filter(wheel.serves, spec.pythons)) or spec.pythons[:1]
            return validate_wheels(
                self.engine,
                replace(spec, pythons=pythons, leave_untried=subject.checks.ignore),
                [subject.file],
                name=subject.name,
                needed=[(other.runtime, files) for other, files in subject.needed],
                source=self.source,
                gpu=self.gpu,
                log=log,
                indexes=self.indexes,
            )
        except BadArchive as error:
            file = subject.file.name
            return (Trial(file=file, python=spec.cell.python, status="failed", reason=error.cause),)
