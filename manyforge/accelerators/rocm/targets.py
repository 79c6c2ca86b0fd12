"""AMD's GPU architectures."""

import re

from manyforge.model.versions import numbers

# The accelerators since MI200 and the cards since RDNA 2, each from the first ROCm that serves it.
# There is nothing like PTX, so a GPU that is not named cannot run the wheel.
_USUAL_SINCE = {
    "gfx90a": "5.0",
    "gfx942": "6.0",
    "gfx950": "7.0",
    "gfx1030": "5.0",
    "gfx1100": "5.5",
    "gfx1101": "5.5",
    "gfx1150": "7.0",
    "gfx1151": "7.0",
    "gfx1200": "6.4",
    "gfx1201": "6.4",
}
_NAME = re.compile(r"gfx[0-9a-f]{3,4}|gfx\d+(-\d)?-generic")


def usual_targets(release: str) -> tuple[str, ...]:
    return tuple(name for name, since in _USUAL_SINCE.items() if numbers(release) >= numbers(since))


def amd_target(text: str) -> str | None:
    """`GFX90a:xnack-` -> `gfx90a`."""
    name = text.strip().lower().partition(":")[0].replace("_", "-")
    return name if _NAME.fullmatch(name) else None
