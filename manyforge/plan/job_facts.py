"""A job as plans and manifests store it. Commands and variables stay out: they hold secrets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from manyforge.accelerators import accelerator_of
from manyforge.frameworks.torch_builds import torch_index_for
from manyforge.model.accelerator import CPU
from manyforge.model.cell import Cell
from manyforge.model.expected import DEFAULT_MAX_SIZE, CudaRuntime, Expected
from manyforge.model.job import BuildKind, Job, OtherCell, RuntimeNeeds, ValidationSpec, WheelTag
from manyforge.model.platform import Platform


def needs_device_code(cell: Cell, has_cuda_sources: bool, archs_promised: bool) -> bool:
    """SYCL's and HIP's sources often look like any C++, so there `gpu-archs` has to tell."""
    is_named = archs_promised and cell.accelerator.key != "cuda"
    return cell.accelerator.uses_gpu and (has_cuda_sources or is_named)


@dataclass(frozen=True, kw_only=True)
class JobFacts:
    """Its fields are part of format 1."""

    id: str
    stage: str
    platform: str
    python: str
    cuda: str
    torch: str | None = None
    needs: tuple[str, ...] = ()
    pythons: tuple[str, ...] = ()
    build: BuildKind = "wheel"
    tag: WheelTag | None = None
    toolkit: str | None = None
    torch_index: str | None = None
    cuda_runtime: CudaRuntime = "system"
    cuda_libs: tuple[str, ...] = ()
    gpu_archs: tuple[str, ...] = ()
    gpu_archs_promised: bool = False
    has_cuda_sources: bool = False
    repair_exclude: tuple[str, ...] = ()
    torch_stable_abi: bool = False
    torch_is_guessed: bool = False
    frameworks: tuple[str, ...] = ()
    local_version: str = ""
    max_size: int = DEFAULT_MAX_SIZE
    ignore_checks: tuple[str, ...] = ()
    combined: tuple[str, ...] = ()  # the `cuda` of each part, with the job's own last
    runtime_bases: Mapping[str, str] = field(default_factory=dict, hash=False)  # by `cuda`
    torch_indexes: Mapping[str, str] = field(default_factory=dict, hash=False)  # of parts, likewise
    pypi: bool = False
    settings_digest: str = ""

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
        archs = self.gpu_archs if self.cell.accelerator.uses_gpu else ()
        return Expected(
            gpu_archs=archs if self.gpu_archs_promised else (),
            offered_archs=() if self.gpu_archs_promised else archs,
            needs_device_code=needs_device_code(
                self.cell, self.has_cuda_sources, self.gpu_archs_promised
            ),
            max_size=self.max_size,
            ignore=self.ignore_checks,
            is_sdist=self.build == "sdist",
            platform=self.platform,
            cuda=None if self.combined else self.cuda,
            cuda_runtime=self.cuda_runtime,
            torch=None if self.torch_is_guessed else self.torch,
            torch_stable_abi=None if self.torch_is_guessed else self.torch_stable_abi,
            outside_libraries=self.repair_exclude,
            for_pypi=self.pypi,
        )

    @property
    def validation(self) -> ValidationSpec:
        """Without the project's tests, which are not stored."""
        runtime = RuntimeNeeds(
            toolkit=accelerator_of(self.toolkit or CPU),
            cuda_libs=self.cuda_libs,
            cuda_runtime=self.cuda_runtime,
            repair_exclude=self.repair_exclude,
            is_combined=bool(self.combined),
            base=self.runtime_bases.get(self.cuda),
        )
        cells = (replace(self.cell, accelerator=accelerator_of(one)) for one in self.combined[:-1])

        def part(cell: Cell) -> OtherCell:
            version = cell.accelerator.version
            needs = replace(runtime, toolkit=cell.accelerator, base=self.runtime_bases.get(version))
            if cell.accelerator.key != "cuda" and needs.cuda_runtime == "pip":
                needs = replace(needs, cuda_runtime="system")  # only NVIDIA has such packages
            return OtherCell(cell, needs, self.torch_indexes.get(version) or torch_index_for(cell))

        return ValidationSpec(
            leave_untried=self.ignore_checks,
            cell=self.cell,
            pythons=self.pythons or (self.python,),
            runtime=runtime,
            also_in=tuple(map(part, cells)),
            frameworks=self.frameworks,
            torch_index=self.torch_index,
            gpu_archs=self.gpu_archs,
        )


def facts_of(job: Job) -> JobFacts:
    cell, build, wheel, toolkit = job.cell, job.build, job.build.wheel, job.build.image.toolkit
    return JobFacts(
        id=job.id,
        stage=cell.stage,
        platform=cell.platform.tag,
        python=cell.python,
        cuda=cell.accelerator.version,
        torch=cell.torch,
        needs=job.needs,
        pythons=job.validation.pythons,
        build=build.kind,
        tag=wheel.tag,
        toolkit=toolkit.version if toolkit.uses_gpu else None,
        torch_index=build.torch_index,
        cuda_runtime=wheel.cuda_runtime,
        cuda_libs=job.validation.runtime.cuda_libs,
        gpu_archs=build.gpu_archs,
        gpu_archs_promised=bool(job.checks.gpu_archs),
        has_cuda_sources=job.has_cuda_sources,
        repair_exclude=wheel.repair_exclude,
        torch_stable_abi=wheel.torch_stable_abi,
        torch_is_guessed=wheel.torch_is_guessed,
        frameworks=job.validation.frameworks,
        local_version=wheel.local_version,
        max_size=DEFAULT_MAX_SIZE if job.checks.max_size is None else job.checks.max_size,
        ignore_checks=job.checks.ignore,
        settings_digest=job.settings_digest,
        combined=tuple(part.cell.accelerator.version for part in job.parts),
        pypi=job.checks.for_pypi,
        torch_indexes={
            part.cell.accelerator.version: part.build.torch_index
            for part in job.parts
            if part.build.torch_index
        },
        runtime_bases={
            part.cell.accelerator.version: base
            for part in job.parts or (job,)
            if (base := part.validation.runtime.base)
        },
    )
