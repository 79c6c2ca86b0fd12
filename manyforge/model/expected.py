"""What a file is held against, beyond what it says of itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DEFAULT_MAX_SIZE = 850_000_000
NO_SIZE_LIMIT = 10**15

CudaRuntime = Literal["system", "pip", "bundle", "torch"]


@dataclass(frozen=True, kw_only=True)
class Expected:
    """The defaults expect nothing, as fits a file that was built elsewhere."""

    gpu_archs: tuple[str, ...] = ()
    offered_archs: tuple[str, ...] = ()  # what the build was given where none were promised
    needs_device_code: bool = False
    max_size: int | None = None  # None: only warn, at the usual ceiling
    ignore: tuple[str, ...] = ()
    is_sdist: bool = False
    platform: str | None = None
    cuda: str | None = None
    cuda_runtime: CudaRuntime | None = None
    torch: str | None = None
    torch_stable_abi: bool | None = None  # None: tell from the symbols
    torch_cxx11_abi: bool | None = None
    outside_libraries: tuple[str, ...] = ()  # what users supply, as in `repair-exclude`
    siblings: tuple[Path, ...] = ()  # the wheels that are installed with it
    released_with: tuple[Path, ...] = ()  # other wheels, which may be
    source_files: tuple[str, ...] = ()  # what it was built from
    ignored_files: tuple[str, ...] = ()  # in the checkout, but not given to the build
    for_pypi: bool = False
