"""A folder for each kind of GPU, behind the protocol in `model.accelerator`."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.targets import parse_arch
from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.accelerators.rocm import Rocm
from manyforge.accelerators.rocm.targets import amd_target
from manyforge.accelerators.xpu import Xpu
from manyforge.accelerators.xpu.targets import intel_target
from manyforge.model.accelerator import CPU, NO_ACCELERATOR, Accelerator
from manyforge.model.versions import numbers

CUDA = Cuda(DEFAULT_CUDA)
# One of each kind, for the questions whose answer depends on no version.
BESIDE_CUDA = (Rocm("6.3"), Xpu("2025.3"))
VENDORS: tuple[Accelerator, ...] = (CUDA, *BESIDE_CUDA)


def accelerator_of(version: str) -> Accelerator:
    for vendor in BESIDE_CUDA:
        if version.startswith(vendor.key):
            return type(vendor)(version.removeprefix(vendor.key))
    return NO_ACCELERATOR if version == CPU else Cuda(version)


def accelerator_of_label(label: str) -> Accelerator | None:
    """Find the toolkit that a label or a file name mentions, as in `pt25cu124` or `rocm6.3`."""
    if found := re.search(r"cu(1\d)(\d)(?!\d)", label):
        return Cuda(f"{found[1]}.{found[2]}")
    if found := re.search(r"(rocm|xpu)\d+\.\d+(\.\d+)?", label):
        return accelerator_of(found[0])
    return NO_ACCELERATOR if CPU in label else None


def usual_for(needed: Collection[str]) -> Accelerator | None:
    """Guess the toolkit from sonames. The last minor version runs what earlier ones built."""
    last = (*map(Rocm, ("5.7", "6.4", "7.2")), *map(Xpu, ("2024.2", "2025.3", "2026.1")))
    return next((release for release in last if any(map(release.can_load, needed))), None)


def as_setting(accelerator: Accelerator) -> str:
    return f'{accelerator.key} = "{accelerator.version.removeprefix(accelerator.key)}"'


def accelerator_of_torch(facts: Mapping[str, Any]) -> Accelerator:
    """Return the toolkit that the attributes of `torch.version` name."""
    if hip := facts.get("hip"):
        return Rocm("{}.{}".format(*numbers(hip)))
    if xpu := facts.get("xpu"):
        return Xpu(f"{xpu[:4]}.{int(xpu[4:6])}")
    return accelerator_of(facts["cuda"] or CPU)


def is_same_release(first: Accelerator, second: Accelerator) -> bool:
    """Compare two toolkits, ignoring their patch numbers."""
    return first.key == second.key and numbers(first.version)[:2] == numbers(second.version)[:2]


def parse_gpu_arch(text: str) -> str:
    """The one spelling of any vendor's architecture. Raises ValueError."""
    try:
        return amd_target(text) or intel_target(text) or parse_arch(text)
    except ValueError as error:
        raise ValueError(f'{error}, or AMD\'s as "gfx942" and Intel\'s as "pvc"') from None


def is_driver(soname: str) -> bool:
    return any(vendor.is_driver(soname) for vendor in VENDORS)


def is_cuda_library(soname: str) -> bool:
    return bool(CUDA.library(soname))


def vendor_libraries(needed: Collection[str]) -> set[str]:
    return {soname for vendor in VENDORS for soname in vendor.libraries_among(needed)}


def rules_out(toolkit: Accelerator, soname: str) -> bool:
    """Whether the library is known to be of another vendor or version."""
    is_numbered = any(vendor.can_load(soname) is not None for vendor in VENDORS)
    return is_numbered and not toolkit.can_load(soname)
