"""Answers for a build that asks which GPUs the machine has: one of each of the job's architectures.

torch's are in `probes/build_hooks.py`, and nvcc's `-arch=native` in `compiler_cache/gpu_flags.py`.
"""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from string import Template

from manyforge.accelerators.cuda.targets import target_of
from manyforge.compiler_cache.config import CALL_LOG_FILE, PRETEND_GPU_HEADER
from manyforge.compiler_cache.install import (
    ShimSettings,
    replace_program,
    toolkit_folders,
    write_script,
)

_ASKED = '{"asked_for_gpu": true}'
# For programs that the build compiles in order to run them, as CMake does to resolve `native`.
# CMake always runs its own, so that one is no sign that the project asked.
_HEADER = Template("""\
#include <stdio.h>
#include <string.h>
static inline int manyforge_gpu(int device) {
    const int capabilities[] = {$capabilities};
    FILE* log = strstr(__BASE_FILE__, "CMakeCUDACompilerABI") ? NULL : fopen($log, "a");
    if (log) { fputs($asked, log); fclose(log); }
    return capabilities[device < 0 || device >= $count ? 0 : device];
}
static inline cudaError_t manyforge_count(int* count) {
    manyforge_gpu(0);
    *count = $count;
    return cudaSuccess;
}
static inline cudaError_t manyforge_device(int* device) { *device = 0; return cudaSuccess; }
static inline cudaError_t manyforge_properties(cudaDeviceProp* found, int device) {
    memset(found, 0, sizeof *found);
    found->major = manyforge_gpu(device) / 10;
    found->minor = manyforge_gpu(device) % 10;
    return cudaSuccess;
}
static inline cudaError_t manyforge_attribute(int* value, cudaDeviceAttr which, int device) {
    if (which == cudaDevAttrComputeCapabilityMajor) *value = manyforge_gpu(device) / 10;
    else if (which == cudaDevAttrComputeCapabilityMinor) *value = manyforge_gpu(device) % 10;
    else return cudaErrorInvalidValue;
    return cudaSuccess;
}
#undef cudaGetDeviceProperties
#define cudaGetDeviceCount manyforge_count
#define cudaGetDevice manyforge_device
#define cudaGetDeviceProperties manyforge_properties
#define cudaDeviceGetAttribute manyforge_attribute
""")


def _capabilities(archs: Sequence[str]) -> list[tuple[int, int]]:
    """The oldest first: a build that looks at one GPU then uses nothing that the others lack."""
    return sorted({(target.major, target.minor) for target in map(target_of, archs)})


def _described(major: int, minor: int) -> dict[str, object]:
    return {
        "name": f"NVIDIA sm_{major}{minor} (pretended by manyforge)",
        "major": major,
        "minor": minor,
        "total_memory": 16 << 30,
        "multi_processor_count": 64,
        "warp_size": 32,
    }


def pretend_gpus(settings: ShimSettings, cuda: str) -> dict[str, str]:
    """Call it after `install_shims`; `remove_shims` undoes it. Returns the build's variables."""
    capabilities = _capabilities(settings.gpu_archs)
    numbers = ",".join(f"{major}{minor}" for major, minor in capabilities)
    gpus = json.dumps([_described(*one) for one in capabilities])
    log = str(settings.work / CALL_LOG_FILE)
    header = _HEADER.substitute(
        capabilities=numbers,
        count=len(capabilities),
        log=json.dumps(log),
        asked=json.dumps(_ASKED + "\n"),
    )
    (settings.work / PRETEND_GPU_HEADER).write_text(header)
    program = Path(__file__).parent / "probes/nvidia_smi.py"
    command = shlex.join([sys.executable, "-I", str(program), log, cuda, gpus])
    write_script(settings.work / "bin/nvidia-smi", f'exec {command} "$@"\n')
    query = f"echo '{_ASKED}' >>{shlex.quote(log)}; printf {numbers}\n"
    for folder in toolkit_folders(settings):
        replace_program(folder / "__nvcc_device_query", query)
    return {"MANYFORGE_GPUS": gpus}
