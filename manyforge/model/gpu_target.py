"""The GPUs that device code is compiled for, as binaries name them."""

from dataclasses import dataclass

SPIR_V = "spir64"  # runs on any of Intel's GPUs, once the driver has compiled it
# By the first two numbers of the graphics core's version.
INTEL_GPUS = {
    (12, 0): "tgllp",
    (12, 10): "dg1",
    (12, 55): "acm-g10",
    (12, 56): "acm-g11",
    (12, 57): "acm-g12",
    (12, 60): "pvc",
    (12, 61): "pvc-vg",
    (12, 70): "mtl-u",
    (12, 71): "mtl-h",
    (12, 74): "arl-h",
    (20, 1): "bmg-g21",
    (20, 2): "bmg-g31",
    (20, 4): "lnl-m",
    (30, 0): "ptl-h",
    (30, 1): "ptl-u",
}
_OWN_FAMILY = (10, 1)  # not of the family of 10.0 and 10.3


@dataclass(frozen=True, order=True)
class Target:
    """What one piece of CUDA's device code was compiled for."""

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
