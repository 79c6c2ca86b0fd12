"""Why a symbol of CUDA is undefined, when a library is linked or loaded."""

import re

# A symbol's start, and what to link. The first that fits decides.
_LIBRARIES = (
    (r"cublasLt", "cublasLt"),
    (r"(cublas|cufft|curand|cusolver|cusparseLt|cusparse|cudnn|cupti|cutensor)[A-Z]", None),
    (r"(nccl|nvrtc|nvjpeg|nvJitLink|nvfatbin)[A-Z]", None),
    (r"cuFile", "cufile"),
    (r"nvml[A-Z]", "nvidia-ml"),
    (r"nvPTXCompiler", "nvptxcompiler_static"),
    (r"culibos", "culibos"),
    (r"_*cuda[A-Z]", "cudart"),
)
_CAUSES = (
    (
        r"__cudaRegisterLinkedBinary|__fatbinwrap",
        "objects that were compiled with -rdc=true or -dc were not device-linked: link them with "
        "nvcc, or set CUDA_RESOLVE_DEVICE_SYMBOLS in CMake, or torch's `dlink=True`",
    ),
    (
        r"__nvJitLink\w+_(\d+)_(\d+)",
        "that needs nvJitLink {0}.{1} or later, and an older one was found: take all of CUDA's "
        "libraries from one release",
    ),
    (
        r"cu[A-Z](?!ile)",
        "that is in the driver's API: link -lcuda (CUDA::cuda_driver in CMake), which the "
        "toolkit's stub supplies during the build",
    ),
    (r"nvtx[A-Z]", "include <nvtx3/nvToolsExt.h>, which needs no library"),
    (
        r".*__device_stub_",
        "that kernel was not compiled: add its .cu file to the build, or instantiate its template "
        "there; from CUDA 13 on, also pass -static-global-template-stub=false or -rdc=true",
    ),
)


def advice_for_symbol(symbol: str) -> str | None:
    for pattern, cause in _CAUSES:
        if found := re.match(pattern, symbol):
            return cause.format(*found.groups())
    for pattern, name in _LIBRARIES:
        if found := re.match(pattern, symbol):
            library = name or found[1]
            return (
                f"link -l{library}, after the objects that use it; if it is linked already, the "
                "version that was found is older than its headers"
            )
    return None
