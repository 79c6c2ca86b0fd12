"""The frameworks that wheels are built against: one record each."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.model.platform import PROCESSORS
from manyforge.model.sonames import soname_stem


@dataclass(frozen=True, kw_only=True)
class Framework:
    name: str  # what users import, and the name of its stage in a layered project
    distributions: tuple[str, ...]  # on PyPI, the usual one first
    sonames: str  # a pattern for what stands between "lib" and ".so" in its libraries' names
    library_folders: tuple[str, ...]  # seen from site-packages
    cuda_libs: tuple[str, ...] = ()  # what its headers include, and so every extension needs
    # What it needs without saying so, from PyPI and from conda-forge.
    also_imports: tuple[str, ...] = ()
    also_links: tuple[str, ...] = ()
    # Its binding in a layered project: the folder's names, what builds it, and what is shipped.
    binding_folders: tuple[str, ...]
    build_requires: tuple[str, ...]
    ships_as_sdist: bool = True
    processors: tuple[str, ...] = tuple(PROCESSORS)

    @property
    def package(self) -> str:
        """The top-level folder that holds its libraries."""
        return self.library_folders[0].partition("/")[0]


TORCH = Framework(
    name="torch",
    distributions=("torch",),
    sonames=r"c10(_(cuda|hip|xpu))?|caffe2_nvrtc"
    r"|torch(_(cpu|cuda|cuda_cu|cuda_cpp|cuda_linalg|hip|xpu|python|global_deps|nvshmem))?",
    library_folders=("torch/lib",),
    cuda_libs=("cublas-headers", "cusolver-headers", "cusparse-headers"),
    binding_folders=("pytorch", "torch"),
    build_requires=("torch",),
)
PADDLE = Framework(
    name="paddle",
    distributions=("paddlepaddle-gpu", "paddlepaddle"),
    sonames="paddle|phi|phi_core|phi_gpu|phi_kernel_gpu",
    library_folders=("paddle/base", "paddle/libs"),
    cuda_libs=(*TORCH.cuda_libs, "cudnn", "cufft-headers", "curand-headers"),
    also_imports=("setuptools",),
    also_links=("libgomp",),
    binding_folders=("paddle",),
    build_requires=("paddlepaddle-gpu",),
    ships_as_sdist=False,
    processors=("x86_64",),
)
JAX = Framework(
    name="jax",
    distributions=("jax", "jaxlib"),
    sonames="jax_common",
    library_folders=("jaxlib",),
    binding_folders=("jax",),
    build_requires=("jax", "jaxlib"),
)
FRAMEWORKS = {framework.name: framework for framework in (TORCH, JAX, PADDLE)}


def framework_of(soname: str) -> str | None:
    """The name of the framework that has this library."""
    stem = soname_stem(soname)
    return next(
        (
            framework.name
            for framework in FRAMEWORKS.values()
            if re.fullmatch(framework.sonames, stem)
        ),
        None,
    )


@cache
def frameworks_in(requires: tuple[str, ...]) -> tuple[str, ...]:
    """The names of the frameworks among these requirements."""
    required = (canonicalize_name(Requirement(line).name) for line in requires)
    found = (
        framework.name
        for name in required
        for framework in FRAMEWORKS.values()
        if name in framework.distributions
    )
    return tuple(dict.fromkeys(found))


def frameworks_named(names: Iterable[str]) -> list[Framework]:
    """A manifest of a later release may name others, which are passed over."""
    return [FRAMEWORKS[name] for name in names if name in FRAMEWORKS]
