"""What an image must hold, and where a finished one holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from manyforge.model.job import USUAL_PYTHONS, Job

# Every image has these, whatever its base.
TOOLS_BIN = "/opt/manyforge/tools/bin"
DESCRIPTION_FILE = "/opt/manyforge/image.json"
CUDA_HOME = "/usr/local/cuda"


@dataclass(frozen=True, kw_only=True)
class ImageSpec:
    kind: Literal["build", "runtime"]
    arch: str = "x86_64"
    pythons: tuple[str, ...] = USUAL_PYTHONS
    toolkit: str | None = None  # a runtime image gets only that toolkit's driver stub
    cuda_libs: tuple[str, ...] = ()  # as "cublas", "cudnn=8"
    packages: tuple[str, ...] = ()
    gcc: str | None = None  # build images only
    base: str | None = None  # build images only; None is the default base
    libraries: tuple[str, ...] = ()  # runtime images only: sonames that the wheels link


@dataclass(frozen=True, kw_only=True)
class Image:
    name: str
    id: str
    tool_python: str  # has packaging and pyelftools; in a build image, auditwheel too
    pythons: Mapping[str, str]  # "3.10" -> the interpreter's path
    uv: str | None = None
    driver_stub: str | None = None  # a folder with libcuda.so.1, on no search path
    versions: Mapping[str, str] = field(default_factory=dict)  # gcc, cuda, cudnn, auditwheel...


def with_usual_pythons(pythons: tuple[str, ...]) -> tuple[str, ...]:
    """The usual ones share one layer, so narrowing a matrix does not make a new image."""
    return USUAL_PYTHONS + tuple(sorted(set(pythons) - set(USUAL_PYTHONS)))


def build_spec(job: Job) -> ImageSpec:
    return ImageSpec(
        kind="build",
        arch=job.arch,
        pythons=(job.python,) if job.image else with_usual_pythons((job.python,)),
        toolkit=job.toolkit,
        cuda_libs=tuple(sorted(job.cuda_libs)),
        packages=tuple(sorted(job.packages)),
        gcc=job.gcc,
        base=job.image,
    )
