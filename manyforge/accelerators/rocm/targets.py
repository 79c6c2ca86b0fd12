"""AMD's GPU architectures."""

import re

# The accelerators since MI200, and the cards since RDNA 2.
USUAL = ("gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1101")
_NAME = re.compile(r"gfx[0-9a-f]{3,4}|gfx\d+(-\d)?-generic")


def amd_target(text: str) -> str | None:
    """`GFX90a:xnack-` -> `gfx90a`."""
    name = text.strip().lower().partition(":")[0].replace("_", "-")
    return name if _NAME.fullmatch(name) else None
