"""GPU architectures: their spellings, and which device code runs on which GPU."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_SPELLING = re.compile(
    r"(?:sm_?)?(?P<major>[1-9][0-9]?)\.?(?P<minor>[0-9])(?P<suffix>[af]?)(?P<ptx>\+ptx)?",
    re.IGNORECASE | re.ASCII,
)
_PTX = "+PTX"
_OLDEST_MAJOR = 3
_OWN_FAMILY = (10, 1)  # not of the family of 10.0 and 10.3


@dataclass(frozen=True, order=True)
class Target:
    """What one piece of device code was compiled for."""

    major: int
    minor: int
    suffix: str = ""  # "a": that GPU alone; "f": that GPU's family

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.suffix}"

    def runs_on(self, gpu: "Target", *, as_ptx: bool = False) -> bool:
        """Whether such machine code, or such PTX once the driver has compiled it, runs there."""
        if self.suffix == "a":
            return (self.major, self.minor) == (gpu.major, gpu.minor)
        if as_ptx and not self.suffix:
            return (self.major, self.minor) <= (gpu.major, gpu.minor)
        if self.suffix == "f" and _OWN_FAMILY in ((self.major, self.minor), (gpu.major, gpu.minor)):
            return (self.major, self.minor) == (gpu.major, gpu.minor)
        return self.major == gpu.major and self.minor <= gpu.minor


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
    """Each target once, and whether PTX is wanted for it."""
    targets: dict[Target, bool] = {}
    for arch in archs:
        target = target_of(arch)
        targets[target] = targets.get(target, False) or wants_ptx(arch)
    return targets
