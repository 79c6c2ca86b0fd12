"""Intel's GPU architectures."""

from manyforge.model.gpu_target import INTEL_GPUS, SPIR_V

# Other names of the same graphics core.
_ALIASES = {"ats-m150": "acm-g10", "dg2-g10": "acm-g10", "arl-s": "mtl-u", "bmg": "bmg-g21"}


def intel_target(text: str) -> str | None:
    """`intel_gpu_acm_g10` -> `acm-g10`."""
    name = text.strip().lower().removeprefix("intel_gpu_").replace("_", "-")
    name = _ALIASES.get(name, name)
    return name if name in (SPIR_V, *INTEL_GPUS.values()) else None
