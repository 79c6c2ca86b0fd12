"""What a file is held against, beyond what it says of itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from manyforge.model.job import CPU, CudaRuntime, Job


@dataclass(frozen=True, kw_only=True)
class Expected:
    """The defaults expect nothing, as fits a file that was built elsewhere."""

    gpu_archs: tuple[str, ...] = ()
    needs_device_code: bool = False
    max_size: int | None = None  # None: only warn, at the usual ceiling
    ignore: tuple[str, ...] = ()
    is_sdist: bool = False
    platform: str | None = None
    cuda: str | None = None
    cuda_runtime: CudaRuntime | None = None
    torch: str | None = None
    torch_stable_abi: bool | None = None  # None: tell from the symbols
    torch_cxx11_abi: bool | None = None
    outside_libraries: tuple[str, ...] = ()  # what users supply, as in `repair-exclude`
    siblings: tuple[Path, ...] = ()  # the wheels that are installed with it


def expected_of(
    job: Job, *, siblings: Sequence[Path] = (), torch_cxx11_abi: bool | None = None
) -> Expected:
    has_gpu_code = job.cuda != CPU
    return Expected(
        gpu_archs=job.gpu_archs if job.gpu_archs_promised and has_gpu_code else (),
        needs_device_code=job.has_cuda_sources and has_gpu_code,
        max_size=job.max_size,
        ignore=job.ignore_checks,
        is_sdist=job.build == "sdist",
        platform=job.platform,
        cuda=job.cuda,
        cuda_runtime=job.cuda_runtime,
        torch=job.torch,
        torch_stable_abi=job.torch_stable_abi,
        torch_cxx11_abi=torch_cxx11_abi,
        outside_libraries=job.repair_exclude,
        siblings=tuple(path for path in siblings if path.suffix == ".whl"),
    )
