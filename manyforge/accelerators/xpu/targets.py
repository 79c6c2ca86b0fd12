"""Intel's GPU architectures."""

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
# Other names of the same graphics core.
_ALIASES = {"ats-m150": "acm-g10", "dg2-g10": "acm-g10", "arl-s": "mtl-u", "bmg": "bmg-g21"}


def intel_target(text: str) -> str | None:
    """`intel_gpu_acm_g10` -> `acm-g10`."""
    name = text.strip().lower().removeprefix("intel_gpu_").replace("_", "-")
    name = _ALIASES.get(name, name)
    return name if name in (SPIR_V, *INTEL_GPUS.values()) else None
