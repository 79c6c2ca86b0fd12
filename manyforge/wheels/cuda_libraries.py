"""The libraries of CUDA, its driver and the frameworks, known by their sonames."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class CudaLibrary:
    name: str  # as in `cuda-libs`; "cudart" comes with every toolkit
    stems: str  # a pattern for the soname between "lib" and ".so"
    package: str  # on PyPI, without the CUDA suffix
    folder: str  # where that package puts the libraries, below site-packages
    in_toolkit: bool = True
    numbered_as_cuda: bool = False  # the soname's number is CUDA's major version

    def package_for(self, cuda_major: int) -> str:
        return self.package if self._shares_folder(cuda_major) else f"{self.package}-cu{cuda_major}"

    def folder_for(self, cuda_major: int) -> str:
        return f"nvidia/cu{cuda_major}/lib" if self._shares_folder(cuda_major) else self.folder

    def _shares_folder(self, cuda_major: int) -> bool:
        return self.in_toolkit and cuda_major >= 13


def _toolkit(name: str, stems: str, package: str, *, numbered: bool = False) -> CudaLibrary:
    folder = f"nvidia/{package.replace('-', '_')}/lib"
    return CudaLibrary(name, stems, f"nvidia-{package}", folder, numbered_as_cuda=numbered)


def _separate(name: str, stems: str) -> CudaLibrary:
    return CudaLibrary(name, stems, f"nvidia-{name}", f"nvidia/{name}/lib", in_toolkit=False)


LIBRARIES = (
    _toolkit("cudart", "cudart", "cuda-runtime", numbered=True),
    _toolkit("cublas", "cublas|cublasLt|nvblas", "cublas", numbered=True),
    _toolkit("nvrtc", "nvrtc|nvrtc-builtins", "cuda-nvrtc", numbered=True),
    _toolkit("nvjitlink", "nvJitLink", "nvjitlink", numbered=True),
    _toolkit("cupti", "cupti|nvperf_host|nvperf_target", "cuda-cupti", numbered=True),
    _toolkit("cufft", "cufftw?", "cufft"),
    _toolkit("cusolver", "cusolver|cusolverMg", "cusolver"),
    _toolkit("cusparse", "cusparse", "cusparse"),
    _toolkit("curand", "curand", "curand"),
    _toolkit("nvtx", "nvToolsExt|nvtx3interop", "nvtx"),
    _toolkit("npp", "npp(c|s|i[a-z]+)", "npp"),
    _toolkit("nvjpeg", "nvjpeg", "nvjpeg"),
    _toolkit("nvfatbin", "nvfatbin", "nvfatbin"),
    _toolkit("cufile", "cufile|cufile_rdma", "cufile"),
    _separate("cudnn", "cudnn(_[a-z_]+)?"),
    _separate("nccl", "nccl"),
    _separate("cusparselt", "cusparseLt"),
    _separate("nvshmem", "nvshmem_host"),
    CudaLibrary("cutensor", "cutensor|cutensorMg", "cutensor", "cutensor/lib", in_toolkit=False),
)

# `cuda-libs` does not take these, so an image gets them only as conda-forge packages.
NOT_IN_CUDA_LIBS = frozenset({"nvfatbin", "cusparselt", "nvshmem", "cutensor"})

# A repair puts a hash into the name of what it bundles: libcuda-1a2b3c4d.so.1.
_SONAME = re.compile(r"lib(?P<stem>.+?)(?:-[0-9a-f]{8})*\.so(?:\.(?P<number>[0-9]{1,9}).*)?")
_DRIVER = re.compile(r"cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[a-z0-9-]+")
_FRAMEWORKS = {
    "torch": re.compile(
        r"c10|c10_cuda|caffe2_nvrtc"
        r"|torch(_(cpu|cuda|cuda_cu|cuda_cpp|cuda_linalg|python|global_deps|nvshmem))?"
    ),
    "paddle": re.compile(r"paddle|phi|phi_core|phi_gpu|phi_kernel_gpu"),
    "jax": re.compile(r"jax_common"),
}


def cuda_library(soname: str) -> CudaLibrary | None:
    stem = _stem(soname)
    return next((library for library in LIBRARIES if re.fullmatch(library.stems, stem)), None)


def library_name(soname: str) -> str | None:
    """`libcublasLt.so.12` -> `cublas`."""
    library = cuda_library(soname)
    return library.name if library else None


def soname_number(soname: str) -> int | None:
    """`libcudnn.so.9` -> 9."""
    found = _SONAME.fullmatch(soname)
    return int(found["number"]) if found and found["number"] else None


def cuda_major_of(soname: str) -> int | None:
    """CUDA's major version, for the libraries whose soname tells it."""
    library = cuda_library(soname)
    number = soname_number(soname)
    # CUPTI's full file name is numbered by the year.
    return number if library and library.numbered_as_cuda and number and number < 100 else None


def is_driver(soname: str) -> bool:
    return bool(_DRIVER.fullmatch(_stem(soname)))


def framework_of(soname: str) -> str | None:
    stem = _stem(soname)
    return next((name for name, stems in _FRAMEWORKS.items() if stems.fullmatch(stem)), None)


def is_framework(soname: str) -> bool:
    return framework_of(soname) is not None


def _stem(soname: str) -> str:
    found = _SONAME.fullmatch(soname)
    return found["stem"] if found else ""
