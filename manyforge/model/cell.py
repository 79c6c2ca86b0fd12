"""One point of the matrix."""

import re
from dataclasses import dataclass

from manyforge.model.accelerator import Accelerator
from manyforge.model.platform import Platform


def torch_tag(torch: str) -> str:
    """`2.5.1` -> `25`."""
    return "".join(re.findall(r"\d+", torch)[:2])


@dataclass(frozen=True, kw_only=True)
class Cell:
    stage: str
    platform: Platform  # what the wheel is for; the job's image says what it is built on
    python: str
    accelerator: Accelerator
    torch: str | None = None

    def __str__(self) -> str:
        torch = f", torch {self.torch}" if self.torch else ""
        return f"{self.platform.tag}, Python {self.python}, {self.accelerator.title}{torch}"

    @property
    def label(self) -> str:
        """`pt2.5.1_cu124_x86_64`. It is the same for the wheels that can be installed together."""
        parts = (self.torch and f"pt{self.torch}", self.accelerator.label, self.platform.label)
        return "_".join(filter(None, parts))

    @property
    def sharing_group(self) -> tuple[str, ...]:
        """Cells that differ only in their interpreter can share compiled objects."""
        return self.stage, self.platform.tag, self.accelerator.version, self.torch or ""

    def can_use_gpu_of(self, arch: str) -> bool:
        """Whether a GPU on a machine with that processor serves. Emulated code reaches none."""
        return self.accelerator.uses_gpu and self.platform.arch == arch

    def axes(self) -> dict[str, str | None]:
        """The cell's axes, as the settings, plans and manifests spell them."""
        return {
            "stage": self.stage,
            "platform": self.platform.tag,
            "python": self.python,
            "cuda": self.accelerator.version,
            "torch": self.torch,
        }
