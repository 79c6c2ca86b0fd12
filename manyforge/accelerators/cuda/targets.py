"""GPU architectures: their spellings, and which device code runs on which GPU."""

import re
from collections.abc import Iterable

from manyforge.model.gpu_target import Target

_SPELLING = re.compile(
    r"(?:sm_?)?(?P<major>[1-9][0-9]?)\.?(?P<minor>[0-9])(?P<suffix>[af]?)(?P<ptx>\+ptx)?",
    re.IGNORECASE | re.ASCII,
)
_PTX = "+PTX"
_OLDEST_MAJOR = 3


def parse_arch(text: str) -> str:
    """`90`, `sm_90a` or `9.0+ptx` -> `9.0`, `9.0a`, `9.0+PTX`."""
    return str(target_of(text)) + (_PTX if wants_ptx(text) else "")


def target_of(arch: str) -> Target:
    found = _SPELLING.fullmatch(arch.strip())
    if not found or int(found["major"]) < _OLDEST_MAJOR:
        raise ValueError(
            f'"{arch}" is not a GPU architecture; write it as "8.0", "9.0a" or "9.0+PTX"'
        )
    return Target(int(found["major"]), int(found["minor"]), found["suffix"].lower())


def wants_ptx(arch: str) -> bool:
    return arch.strip().upper().endswith(_PTX)


def cmake_list(archs: Iterable[str]) -> str:
    """The value of CUDAARCHS. To CMake a bare number means machine code and PTX."""
    return ";".join(
        str(target).replace(".", "") + ("" if ptx else "-real")
        for target, ptx in _merged(archs).items()
    )


def torch_list(archs: Iterable[str]) -> str:
    """The value of TORCH_CUDA_ARCH_LIST. torch refuses `f` forms; the plain form runs as widely."""
    plain = (parse_arch(arch).replace("f", "") for arch in archs)
    return ";".join(f"{target}{_PTX if ptx else ''}" for target, ptx in _merged(plain).items())


def _merged(archs: Iterable[str]) -> dict[Target, bool]:
    """Map each target to whether any of its spellings asks for PTX."""
    targets: dict[Target, bool] = {}
    for arch in archs:
        target = target_of(arch)
        targets[target] = targets.get(target, False) or wants_ptx(arch)
    return targets
