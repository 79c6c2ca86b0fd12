"""What a job's shims are told, and where they keep things."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

UNIT_HEADER = "unit.h"
PRETEND_GPU_HEADER = "pretend-gpu.h"
PRETENDED_PROPERTIES = "manyforge_device_properties"  # stands for `cudaDeviceProp` in that header
SET_ASIDE = ".manyforge-real"  # ends the name of a program that a shim has replaced
LINE_TABLE_STAMP = ", 1, 0"  # the time and size that line tables give for every file
# Of installed packages. It is before the source's, so no generated file looks out of date.
PACKAGE_FILE_TIME = 1_000_000_000
CONFIG_FILE = "config.json"
CALL_LOG_FILE = "calls.jsonl"
SPECULATORS_FOLDER = "speculators"
# Set for the compilers that a shim starts, so that their own calls go straight through.
NESTED = "MANYFORGE_IN_SHIM"
GCC_HEAP = "ggc-min-heapsize"


class Config(NamedTuple):
    """It travels as JSON. A field with the name of one of `BuildSpec` is filled in from that."""

    cache: str
    work: str
    python: str  # the job's interpreter
    share_objects: bool = True
    force_gpu_archs: bool = False
    pretend_gpu: bool = False
    lean_headers: bool | None = None  # None: only what is safe
    compress: bool = False
    strip: bool = False
    gpu_archs: Sequence[str] = ()  # only nvcc's
    verify_sharing: bool = False
    namespace: str = ""  # if not empty, only entries made under this name are used
    slots: int = 1  # compilers that may run at once on the whole machine
    frugal: bool = False  # the compilers get no more memory than they would take
    clangs: Sequence[str] = ()
    gpu_listers: Mapping[str, str] = {}  # a program, and what it prints
    secrets: Sequence[str] = ()  # no object that may hold one is stored
    costs: Mapping[str, Sequence[float]] = {}  # of earlier builds: seconds and bytes, by unit
    # Each shim sets these for its own call.
    unit: str = ""  # the compile's name, the same on every machine and under every Python
    alone: bool = False  # no other compiler may run beside it
    # `install_shims` fills in the rest.
    code: str = ""  # a digest of the shims' own source, so that no other version's entry is used
    version: str = ""  # of the interpreter, as "3.11"
    abi: str = ""  # "t" when free-threaded
    python_include: str = ""  # without links
    site_packages: str = ""
    compilers: Mapping[str, str] = {}  # each host compiler's shim, and the real program
    gpu_targets: Sequence[str] = ()  # the architectures as "80" or "90a", the oldest first
    gpu_ptx: Sequence[str] = ()  # those of them that get PTX too

    @property
    def call_log(self) -> str:
        return f"{self.work}/{CALL_LOG_FILE}"

    @property
    def interpreter(self) -> str:
        return self.version + self.abi

    @property
    def bin(self) -> str:
        return f"{self.work}/bin"


def read_config(work: str) -> Config:
    with open(f"{work}/{CONFIG_FILE}", "rb") as stream:
        return Config(**json.load(stream))


def python_command(module: str) -> list[str]:
    """The command that calls the `main` of a module here with the words that follow it.

    These programs make next to no cycles, so looking for them would only take time.
    """
    root = os.path.abspath(f"{__file__}/../../..")
    program = (
        f"import gc, sys; gc.disable(); sys.path.append({root!r});"
        f"from manyforge.compilers.{module} import main; main(*sys.argv[1:])"
    )
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", program]


def unit_header(unit: str) -> str:
    """nvcc names a file's private symbols after its first global, or else after its process id."""
    name = f"manyforge_unit_{unit}"
    return (
        "#ifdef __CUDACC__\n"
        f'extern "C" {{ __attribute__((visibility("hidden"))) char {name} = 0; }}\n'
        f'#ifndef __CUDA_ARCH__\n__asm__(".weak {name}");\n#endif\n#endif\n'
    )
