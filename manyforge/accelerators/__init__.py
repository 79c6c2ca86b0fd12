"""A folder for each kind of GPU, behind the protocol in `model.accelerator`."""

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.model.accelerator import CPU, NO_ACCELERATOR, Accelerator

# One of each kind, for the questions whose answer depends on no version.
VENDORS: tuple[Accelerator, ...] = (Cuda(DEFAULT_CUDA),)


def accelerator_of(cuda: str) -> Accelerator:
    """From a value of the axis `cuda`."""
    return NO_ACCELERATOR if cuda == CPU else Cuda(cuda)


def is_driver(soname: str) -> bool:
    return any(vendor.is_driver(soname) for vendor in VENDORS)


def is_vendor_library(soname: str) -> bool:
    return any(vendor.library(soname) for vendor in VENDORS)
