"""A job, and a plan of jobs: all that later steps know of the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

CPU = "cpu"
USUAL_PYTHONS = ("3.8", "3.9", "3.10", "3.11", "3.12")
DEFAULT_MAX_SIZE = 850_000_000
# What `{project}` stands for. Compilers see it, so it is the same in every job.
PROJECT_FOLDER = "/project"
# Where a URL would stand, `torch:cu126` means that part of torch's own index, which uv knows.
OWN_TORCH_INDEX = "torch:"

CudaRuntime = Literal["system", "pip", "bundle", "torch"]


def python_tag(python: str) -> str:
    """`3.10` -> `cp310`, `3.14t` -> `cp314t`."""
    return "cp" + python.replace(".", "")


def cuda_tag(cuda: str) -> str:
    """`12.4` -> `cu124`; `cpu` stays."""
    return cuda if cuda == CPU else "cu" + cuda.replace(".", "")


def torch_backend(index: str) -> str | None:
    """The value for uv's `--torch-backend`; None if `index` is a URL."""
    return index.removeprefix(OWN_TORCH_INDEX) if index.startswith(OWN_TORCH_INDEX) else None


def arch_of(platform: str) -> str:
    return platform.removeprefix("manylinux_2_28_")


@dataclass(frozen=True, kw_only=True)
class Tests:
    """How a job's wheel is tried."""

    command: str | None = None  # its placeholders are filled in for each trial
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    with_sets: tuple[tuple[str, ...], ...] = ()
    sdist: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    """A stage at one point of its matrix, with defaults applied and placeholders filled in."""

    id: str
    stage: str
    platform: str = "manylinux_2_28_x86_64"
    python: str  # the interpreter that builds
    pythons: tuple[str, ...]  # the interpreters that the result serves
    cuda: str  # "12.4" or "cpu"
    torch: str | None = None
    needs: tuple[str, ...] = ()  # job ids, direct needs only

    # The image
    toolkit: str | None = None  # None exactly when `cuda` is "cpu"
    gcc: str | None = None  # None: the image's choice for the toolkit
    cuda_libs: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    image: str | None = None

    # The build
    path: str = "."
    build: Literal["wheel", "sdist"] = "wheel"
    include: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    torch_index: str | None = None  # None: the default index has this cell's build
    config_settings: Mapping[str, str | tuple[str, ...]] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    before_all: tuple[str, ...] = ()
    before_build: tuple[str, ...] = ()
    gpu_archs: tuple[str, ...] = ()  # as "8.0", "9.0a", "9.0+PTX"
    gpu_archs_promised: bool = False  # set by the user, and so checked in the result
    share_objects: bool = True
    timeout: float | None = None  # seconds

    # The wheel
    tag: Literal["py3-none", "abi3"] | None = None
    local_version: str = ""
    version_file: str | None = None
    cuda_runtime: CudaRuntime = "system"
    repair_exclude: tuple[str, ...] = ()
    torch_stable_abi: bool = False

    # Checks and validation
    has_cuda_sources: bool = False  # in the stage's own folder
    frameworks: tuple[str, ...] = ()  # modules to import before the wheel's own
    max_size: int = DEFAULT_MAX_SIZE
    ignore_checks: tuple[str, ...] = ()
    tests: Tests = Tests()

    @property
    def arch(self) -> str:
        return arch_of(self.platform)

    @property
    def sharing_group(self) -> tuple[str, ...]:
        """Jobs that differ only in their interpreter can share compiled objects."""
        return self.stage, self.platform, self.cuda, self.torch or ""


@dataclass(frozen=True, kw_only=True)
class LeftOut:
    stage: str
    reason: str
    platform: str | None = None
    python: str | None = None
    cuda: str | None = None
    torch: str | None = None


@dataclass(frozen=True, kw_only=True)
class Plan:
    jobs: tuple[Job, ...]  # each after the jobs that it needs
    left_out: tuple[LeftOut, ...] = ()
    borrowed: tuple[Job, ...] = ()  # needed but skipped: their wheels come from the wheelhouse
    notices: tuple[str, ...] = ()

    @property
    def include(self) -> list[str]:
        """The jobs share one snapshot, which holds the ignored files that any of them asks for."""
        return list(dict.fromkeys(pattern for job in self.jobs for pattern in job.include))

    @cached_property
    def _by_id(self) -> Mapping[str, Job]:
        return {job.id: job for job in self.jobs + self.borrowed}

    def all_needs(self, job: Job) -> tuple[Job, ...]:
        """The jobs that `job` needs, directly or not: each once, after those that it needs."""
        found: dict[str, Job] = {}

        def add_needs(of: Job) -> None:
            for name in of.needs:
                if name not in found:
                    add_needs(self._by_id[name])
                    found[name] = self._by_id[name]

        add_needs(job)
        return tuple(found.values())


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What flags and variables say, as typed. Empty means that they say nothing."""

    platform: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    cuda: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    gpu_archs: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    env: tuple[str, ...] = ()  # NAME=VALUE
    image: str | None = None
