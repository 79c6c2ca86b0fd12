"""The stored form of a job, from which `run` and `validate` both derive its checks and trials."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from manyforge.accelerators import accelerator_of
from manyforge.frameworks.torch_builds import torch_index_for
from manyforge.model.accelerator import CPU
from manyforge.model.cell import Cell
from manyforge.model.expected import Expected
from manyforge.model.job import TRIED, Job, OtherCell, RuntimeNeeds, StoredFields, ValidationSpec
from manyforge.model.platform import Platform

Spec = TypeVar("Spec")


def filled_from(kind: type[Spec], /, *sources: object, **given: Any) -> Spec:
    """Make a dataclass. A field that is not given comes from the first source with that name."""
    values = dict(given)
    for name in (field.name for field in fields(kind)):  # type: ignore[arg-type]
        for source in sources:
            if name not in values and hasattr(source, name):
                values[name] = getattr(source, name)
    return kind(**values)


@dataclass(frozen=True, kw_only=True)
class StoredJob(StoredFields):
    """A stored job, with what follows from its fields."""

    @property
    def cell(self) -> Cell:
        return Cell(
            stage=self.stage,
            platform=Platform.of_tag(self.platform),
            python=self.python,
            accelerator=accelerator_of(self.cuda),
            torch=self.torch,
        )

    @property
    def checks(self) -> Expected:
        accelerator, is_promised = self.cell.accelerator, self.gpu_archs_promised
        archs = self.gpu_archs if accelerator.uses_gpu else ()
        # SYCL and HIP sources often look like any C++, so there `gpu-archs` shows that they exist.
        has_kernels = self.has_cuda_sources or (is_promised and accelerator.key != "cuda")
        return filled_from(
            Expected,
            self,
            # Each part of a combined wheel was held to its own toolkit and architectures.
            gpu_archs=archs if is_promised and not self.combined else (),
            offered_archs=() if is_promised else archs,
            cuda=None if self.combined else self.cuda,
            needs_device_code=accelerator.uses_gpu and has_kernels,
            ignore=self.ignore_checks,
            is_sdist=self.build == "sdist",
            torch=None if self.torch_is_guessed else self.torch,
            torch_stable_abi=None if self.torch_is_guessed else self.torch_stable_abi,
            outside_libraries=self.repair_exclude,
            for_pypi=self.pypi,
        )

    @property
    def validation(self) -> ValidationSpec:
        """The trials without the project's tests, which `with_unstored` adds."""
        return filled_from(
            ValidationSpec,
            self,
            pythons=self.pythons or (self.python,),
            runtime=self._runtime(is_combined=bool(self.combined)),
            leave_untried=tuple(name for name in TRIED if name in self.ignore_checks),
            also_in=tuple(
                OtherCell(part.cell, part._runtime(is_combined=True), part.torch_index)
                for part in self._older_parts()
            ),
        )

    def _runtime(self, *, is_combined: bool) -> RuntimeNeeds:
        return filled_from(
            RuntimeNeeds,
            self,
            toolkit=accelerator_of(self.toolkit or CPU),
            is_combined=is_combined,
            base=self.runtime_bases.get(self.cuda),
        )

    def _older_parts(self) -> list["StoredJob"]:
        if self.older_parts:
            return [filled_from(StoredJob, part) for part in self.older_parts]
        # Earlier releases stored only each part's `cuda`.
        parts = (replace(self, cuda=cuda, toolkit=cuda) for cuda in self.combined[:-1])
        return [replace(part, torch_index=torch_index_for(part.cell)) for part in parts]


def stored_job(job: Job) -> StoredJob:
    """Return the job as it is stored, with what planning and the build changed after resolving."""
    stored = filled_from(
        StoredJob,
        job.stored,
        id=job.id,
        needs=job.needs,
        tag=job.build.wheel.tag,
        settings_digest=job.settings_digest,
    )
    if not job.parts:
        return stored
    parts = [part.stored for part in job.parts]
    return replace(
        stored,
        combined=tuple(part.cuda for part in parts),
        older_parts=tuple(filled_from(StoredFields, part) for part in parts[:-1]),
        runtime_bases={cuda: base for part in parts for cuda, base in part.runtime_bases.items()},
        max_size=max(part.max_size for part in parts),
    )


def with_unstored(spec: ValidationSpec, planned: ValidationSpec) -> ValidationSpec:
    """Add to a stored job's trials what only the project's settings have."""
    return replace(
        spec,
        tests=planned.tests,
        other_tests=planned.other_tests,
        pass_env=planned.pass_env,
        timeout=planned.timeout,
        built_with=planned.built_with or spec.built_with,
    )


def rederived(job: Job) -> Job:
    """Derive the checks and trials again, for a job that has become the whole of its `parts`."""
    stored = stored_job(job)
    validation = with_unstored(stored.validation, job.validation)
    return replace(job, stored=stored, checks=stored.checks, validation=validation)
