"""How long jobs will take, as far as a plan can tell. Only the proportions matter."""

from collections.abc import Sequence

from manyforge.model.job import Job

_SDIST = 0.2
_HOST_CODE = 0.5
_EACH_GPU_ARCH = 0.25
_TORCH_HEADERS = 2.0
_ANOTHER_PYTHON = 0.25  # links, repairs and validates, but compiles little


def estimate(jobs: Sequence[Job]) -> float:
    """The time of jobs that differ only in Python, on one runner."""
    first = jobs[0]
    others = _ANOTHER_PYTHON if first.build.share_objects else 1.0
    return _alone(first) * (1 + others * (len(jobs) - 1))


def _alone(job: Job) -> float:
    if job.build.kind == "sdist" and not job.test_sdist:
        return _SDIST
    has_kernels = job.checks.needs_device_code
    kernels = _EACH_GPU_ARCH * max(len(job.build.gpu_archs), 1) if has_kernels else 0.0
    return (_HOST_CODE + kernels) * (_TORCH_HEADERS if job.cell.torch else 1.0)
