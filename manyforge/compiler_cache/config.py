"""What a job's shims are told, and where they keep things."""

import json
from typing import NamedTuple

UNIT_HEADER = "unit.h"
ALL_OF_TORCH_HEADER = "all-of-torch.cpp"
PRETEND_GPU_HEADER = "pretend-gpu.h"
PRETENDED_PROPERTIES = "manyforge_device_properties"  # stands for `cudaDeviceProp` in that header
SET_ASIDE = ".manyforge-real"  # ends the name of a program that a shim has replaced
LINE_TABLE_STAMP = ", 1, 0"  # the time and size that line tables give for every file
CONFIG_FILE = "config.json"
CALL_LOG_FILE = "calls.jsonl"
SPECULATORS_FOLDER = "speculators"
# Set for the compilers that a shim starts, so that their own calls go straight through.
NESTED = "MANYFORGE_IN_SHIM"
GCC_HEAP = "ggc-min-heapsize"


class Config(NamedTuple):
    cache: str
    work: str
    version: str  # of the job's interpreter, as "3.11"
    abi: str  # "t" when free-threaded
    python_include: str  # without links
    site_packages: str
    share_objects: bool
    verify_sharing: bool
    namespace: str
    slots: int
    compilers: dict[str, str]  # each host compiler's shim, and the real program
    gpu_targets: list[str]  # the job's architectures, as "80" or "90a", the oldest first
    gpu_ptx: list[str]  # those of them that get PTX too
    force_gpu_archs: bool
    pretend_gpu: bool
    secrets: list[str]
    lean_headers: bool
    tuning: dict[str, str]  # variables that make the compilers quicker, and change no object

    @property
    def interpreter(self) -> str:
        return self.version + self.abi

    @property
    def bin(self) -> str:
        return f"{self.work}/bin"


def read_config(work: str) -> Config:
    with open(f"{work}/{CONFIG_FILE}", "rb") as stream:
        return Config(**json.load(stream))


def unit_header(unit: str) -> str:
    """nvcc names a file's private symbols after its first global, or else after its process id."""
    name = f"manyforge_unit_{unit}"
    return (
        "#ifdef __CUDACC__\n"
        f'extern "C" {{ __attribute__((visibility("hidden"))) char {name} = 0; }}\n'
        f'#ifndef __CUDA_ARCH__\n__asm__(".weak {name}");\n#endif\n#endif\n'
    )
