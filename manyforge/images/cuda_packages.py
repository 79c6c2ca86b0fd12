"""`cuda-libs` names -> conda-forge packages."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from manyforge.errors import UsageError
from manyforge.images.conda import PackageRequest, subdir
from manyforge.settings.headers import HEADERS_ONLY

Part = Literal["all", "headers", "runtime"]


@dataclass(frozen=True)
class CondaLibrary:
    header: str  # by which a base image is seen to have it
    runtime: tuple[str, ...]  # the first is asked for; the others come with some versions of it
    development: tuple[str, ...]
    needs: tuple[str, ...] = ()  # in order to load
    large: bool = False


def _split(header: str, package: str, *needs: str, large: bool = False) -> CondaLibrary:
    return CondaLibrary(header, (package,), (f"{package}-dev",), needs, large)


# Large ones get a layer each, in this order: the commonest first, and cuDNN, whose version
# differs between stages, last.
LIBRARIES = {
    "cublas": _split("cublas_v2.h", "libcublas", large=True),
    "cusparse": _split("cusparse.h", "libcusparse", "nvjitlink", large=True),
    "cusolver": _split("cusolverDn.h", "libcusolver", "cublas", "cusparse", large=True),
    "cufft": _split("cufft.h", "libcufft", large=True),
    "curand": _split("curand.h", "libcurand", large=True),
    "npp": _split("npp.h", "libnpp", large=True),
    "nccl": CondaLibrary("nccl.h", ("nccl",), ("nccl",), large=True),
    "cudnn": CondaLibrary(
        "cudnn.h", ("cudnn", "libcudnn"), ("cudnn", "libcudnn-dev"), ("cublas", "nvrtc"), True
    ),
    "cudart": CondaLibrary(
        "cuda_runtime.h", ("cuda-cudart", "cuda-cudart_linux-64", "cuda-cudart_linux-aarch64"), ()
    ),
    "cufile": _split("cufile.h", "libcufile"),
    "cupti": _split("cupti.h", "cuda-cupti"),
    "nvjitlink": _split("nvJitLink.h", "libnvjitlink"),
    "nvjpeg": _split("nvjpeg.h", "libnvjpeg"),
    "nvml": CondaLibrary("nvml.h", (), ("cuda-nvml-dev",)),
    "nvrtc": _split("nvrtc.h", "cuda-nvrtc"),
    "nvtx": _split("nvToolsExt.h", "cuda-nvtx"),
    "profiler-api": CondaLibrary("cuda_profiler_api.h", (), ("cuda-profiler-api",)),
}
# These have versions of their own, and exist for CUDA 11 as well.
SEPARATE = ("cudnn", "nccl")
_CURRENT_CUDNN = "=9"


@dataclass(frozen=True, kw_only=True)
class Wanted:
    name: str
    part: Part
    version: str = ""  # as "=8"
    suffix: str = ""  # tells a second version's package list from the first's

    def __str__(self) -> str:
        return self.name + (HEADERS_ONLY if self.part == "headers" else "") + self.version

    def request(self, toolkit: str) -> PackageRequest:
        library = LIBRARIES[self.name]
        packages = {
            "all": library.development + library.runtime,
            "headers": library.development,
            "runtime": library.runtime,
        }[self.part]
        # Any later nvJitLink fits a toolkit, but code built with it would then need that one.
        pinned = self.name == "nvjitlink" and self.part != "runtime"
        version = self.version or (f"={toolkit}" if pinned else "")
        return PackageRequest(
            name=f"cuda-{self.name.replace('-', '_')}{self.suffix}",
            specs=(packages[0] + version, f"cuda-version={toolkit}"),
            only=packages,
            setting="cuda-libs",
        )


def parse_library(text: str) -> Wanted:
    """`cudnn=8`, `cublas-headers`."""
    full = text.replace("<", "=").replace(">", "=").replace("!", "=").partition("=")[0].strip()
    name = full.removesuffix(HEADERS_ONLY)
    if name not in LIBRARIES:
        raise UsageError(
            f"unknown CUDA library {text!r}",
            next_step=f"choose `cuda-libs` from {', '.join(sorted(LIBRARIES))}",
        )
    version = text.strip().removeprefix(full).strip()
    return Wanted(name=name, part="all" if name == full else "headers", version=version)


def wanted_libraries(texts: Iterable[str], *, runtime: bool) -> list[Wanted]:
    """What was asked for and what that needs, once each, in the order of the layers."""
    asked = [parse_library(text) for text in texts]
    whole = [each.name for each in asked if each.part == "all"]
    for name in whole:
        whole.extend(need for need in LIBRARIES[name].needs if need not in whole)
    found = []
    for name, library in LIBRARIES.items():
        versions = {each.version for each in asked if each.name == name}
        if runtime and name in whole and library.runtime:
            found += _runtime_versions(name, versions)
        elif not runtime and library.development and (name in whole or versions):
            part: Part = "all" if name in whole else "headers"
            found.append(Wanted(name=name, part=part, version=_one_version(name, versions)))
    return found


def _runtime_versions(name: str, versions: set[str]) -> list[Wanted]:
    """Where two stages differ in cuDNN, whose soname has its version, the image holds both."""
    if name != "cudnn":
        return [Wanted(name=name, part="runtime", version=max(versions, default=""))]
    exact = _most_exact({version or _CURRENT_CUDNN for version in versions})
    return [
        Wanted(name=name, part="runtime", version=version, suffix=str(index or ""))
        for index, version in enumerate(reversed(exact))
    ]


def _most_exact(versions: set[str]) -> list[str]:
    """`=8` says nothing beside `=8.9`."""
    return sorted(
        version
        for version in versions
        if version and not any(other.startswith(f"{version}.") for other in versions)
    )


def _one_version(name: str, named: set[str]) -> str:
    versions = _most_exact(named)
    if len(versions) > 1:
        asked = " and ".join(repr(name + version) for version in versions)
        raise UsageError(f"one image cannot hold {asked}", next_step="keep one in `cuda-libs`")
    return versions[0] if versions else ""


def toolkit_request(toolkit: str, arch: str) -> PackageRequest:
    return PackageRequest(
        name="toolkit",
        specs=(
            "cuda-nvcc-impl",
            "cuda-cuobjdump",
            f"cuda-driver-dev_{subdir(arch)}",
            f"cuda-version={toolkit}",
        ),
        without=("_openmp_mutex", "libgcc", "libgcc-ng", "libgomp", "libstdcxx", "libstdcxx-ng"),
        setting="cuda",
    )
