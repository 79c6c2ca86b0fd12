"""Getting a job's files: from the job cache, or by building them."""

from dataclasses import dataclass, replace
from pathlib import Path

from manyforge.diagnosis.cures import out_of_memory
from manyforge.files import digest_of
from manyforge.in_container.request import BuildOptions, BuildOutcome
from manyforge.model.image import Image
from manyforge.model.job import BuildSpec, Job
from manyforge.model.results import Artifact, Failure, JobResult, Provenance
from manyforge.run.context import RunContext
from manyforge.run.gpu_verdict import lacking_archs, serves_without_gpu
from manyforge.run.job_cache import build_inputs, rebuild_reason
from manyforge.run.job_log import JobLog
from manyforge.run.tasks import BuildTask, Dependency, TaskResult, wheels_of
from manyforge.validation.job import passed_env

_OUT_OF_MEMORY = (
    "a process of the build was killed, most likely for lack of memory, also on a second try with "
    "fewer compilers"
)


@dataclass(frozen=True, kw_only=True)
class CachedBuild:
    artifacts: tuple[Artifact, ...]
    log: Artifact
    warnings: tuple[str, ...]
    provenance: Provenance
    torch_cxx11_abi: bool | None
    seconds: float = 0.0
    missing_modules: tuple[str, ...] = ()

    def files(self) -> tuple[Artifact, ...]:
        return (*self.artifacts, self.log)


@dataclass(frozen=True)
class BuildResult:
    result: JobResult
    torch_cxx11_abi: bool | None = None
    missing_modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class BuildStep:
    run: RunContext
    job: Job
    needed: tuple[Dependency, ...]
    log: JobLog
    via_sdist: bool = False
    is_part: bool = False

    @property
    def _spec(self) -> BuildSpec:
        return replace(self.job.build, kind="wheel") if self.via_sdist else self.job.build

    def obtain(self) -> BuildResult:
        self.log.step("image")
        image = self.run.runner.image(self._spec, self.log.line)
        inputs = self._inputs(image)
        options = self.run.options
        if options.rebuild or options.verify_sharing:
            return self._build(image, "--rebuild" if options.rebuild else "--verify-sharing")
        key = self._key(inputs)
        if cached := self.run.cache.get(key, CachedBuild, CachedBuild.files):
            self.run.cache.share_if_missing(key, cached, cached.files())
            self.run.cache.put_here(self._last_key(), inputs)
            return self._reuse(cached)
        before = self.run.cache.get_here(self._last_key(), dict[str, str])
        return self._build(image, rebuild_reason(before, inputs))

    def _inputs(self, image: Image) -> dict[str, str]:
        snapshot = self.run.source.snapshot
        return build_inputs(
            self._spec,
            source=snapshot.digest,
            epoch=snapshot.epoch,
            image=image,
            needed=wheels_of(self.needed),
            passed_env=passed_env(self._spec.pass_env),
        )

    def _key(self, inputs: dict[str, str]) -> str:
        return digest_of("build", inputs, self.via_sdist)

    def _last_key(self) -> str:
        output = str(self.run.options.output.absolute())
        return digest_of("last inputs", output, self.job.id, self.via_sdist)

    def _objects_key(self, image: Image) -> str:
        """Objects verify themselves, so this key only has to find likely ones."""
        spec = self._spec
        return digest_of("objects", image.id, spec.cell, spec.path, spec.gpu_archs, self.via_sdist)

    def _reuse(self, cached: CachedBuild) -> BuildResult:
        if not (self.via_sdist or self.is_part):
            self.log.replay(self.run.store.path(cached.log))
        self.log.line("manyforge: nothing has changed since that build; its result is reused")
        result = JobResult(
            job=self.job,
            status="cached",
            artifacts=cached.artifacts,
            warnings=cached.warnings,
            provenance=cached.provenance,
            saved_seconds=cached.seconds,
        )
        return BuildResult(result, cached.torch_cxx11_abi, cached.missing_modules)

    def _task(self, image: Image) -> BuildTask:
        run, objects = self.run, None
        if not run.options.rebuild:
            objects = run.cache.get_shared(self._objects_key(image), Artifact, lambda one: [one])
        return BuildTask(
            name=self.job.id,
            spec=self._spec,
            timeout=self.job.timeout,
            source=run.source.packed(),
            needed=wheels_of(self.needed),
            objects=objects,
            passed_env=passed_env(self._spec.pass_env),
            options=BuildOptions(
                epoch=run.source.snapshot.epoch,
                namespace=run.id if run.options.rebuild or run.options.verify_sharing else "",
                verify_sharing=run.options.verify_sharing,
                via_sdist=self.via_sdist,
                export_objects=run.cache.shares_results,
            ),
        )

    def _ran_out_of_memory(self, built: TaskResult) -> bool:
        return bool(built.outcome.failure) and (built.out_of_memory or self.log.out_of_memory)

    def _attempt(self, task: BuildTask) -> TaskResult:
        built = self.run.runner.build(task, self.log.line)
        if not self._ran_out_of_memory(built):
            return built
        warning = "the first try ran out of memory; it was repeated with fewer compilers"
        self.log.line(f"manyforge: {warning}")
        built = self.run.runner.build(replace(task, frugal=True), self.log.line)
        outcome = replace(built.outcome, warnings=(*built.outcome.warnings, warning))
        return replace(built, outcome=outcome)

    def _best_attempt(self, task: BuildTask) -> tuple[TaskResult, Failure | None]:
        """A build that a pretended GPU misleads may be right without one."""
        built = self._attempt(task)
        failure = self._failure(built)
        if not built.outcome.asked_for_gpu:
            return built, failure
        failure = failure or lacking_archs(self.job, self._files(built))
        if failure is None or built.out_of_memory:
            return built, failure
        self.log.line(f"manyforge: {failure.cause}; trying again without the pretended GPU")
        self.log.step("source")
        plain = self._attempt(replace(task, spec=replace(task.spec, pretend_gpu=False)))
        if plain.outcome.failure or not serves_without_gpu(
            self.job, self._files(plain), has_kernels=bool(built.artifacts)
        ):
            return built, failure
        self.log.notice(
            "the build went wrong with a pretended GPU, and was repeated without one; "
            "`pretend-gpu = false` saves the first try"
        )
        return plain, None

    def _files(self, built: TaskResult) -> list[Path]:
        return [self.run.store.path(artifact) for artifact in built.artifacts]

    def _build(self, image: Image, reason: str) -> BuildResult:
        self.log.step("source")
        built, failure = self._best_attempt(self._task(image))
        outcome = built.outcome
        result = JobResult(
            job=self.job,
            status="failed" if failure else "built",
            artifacts=() if failure else built.artifacts,
            rejected=built.artifacts if failure else (),
            failure=failure,
            warnings=tuple(map(self.run.masker.mask, outcome.warnings)),
            rebuild_reason=reason,
            compiles=outcome.compiles,
            provenance=self._provenance(built.image, outcome),
        )
        if result.ok:
            self._remember(result, built)
        return BuildResult(result, outcome.torch_cxx11_abi, outcome.missing_modules)

    def _failure(self, built: TaskResult) -> Failure | None:
        if (failure := built.outcome.failure) is None:
            return None
        explained = self.log.explain(
            failure.cause, failure.next_step, built.outcome.missing_modules
        )
        if self._ran_out_of_memory(built):
            return replace(explained, cause=_OUT_OF_MEMORY, next_step=out_of_memory("", self._spec))
        return explained

    def _provenance(self, image: Image, outcome: BuildOutcome) -> Provenance:
        snapshot = self.run.source.snapshot
        return Provenance(
            commit=snapshot.commit,
            source=snapshot.digest,
            files=snapshot.files_digest,
            image=image.name,
            image_id=image.id,
            tools={**image.versions, **outcome.tools},
            requirements=outcome.requirements,
        )

    def _remember(self, result: JobResult, built: TaskResult) -> None:
        cache, inputs = self.run.cache, self._inputs(built.image)
        entry = CachedBuild(
            artifacts=result.artifacts,
            log=self.run.store.add_copy(self.log.path),
            warnings=result.warnings,
            provenance=result.provenance,
            torch_cxx11_abi=built.outcome.torch_cxx11_abi,
            seconds=round(sum(s for step, s in self.log.steps.items() if step != "image"), 2),
            missing_modules=built.outcome.missing_modules,
        )
        cache.put(self._key(inputs), entry, entry.files())
        cache.put_here(self._last_key(), inputs)
        if built.objects:
            cache.put_shared(self._objects_key(built.image), built.objects, [built.objects])
