"""What the accelerators have in common whose cells stand beside those of CUDA."""

from collections.abc import Mapping
from dataclasses import dataclass

from manyforge.model.accelerator import Accelerator

CLANG_SCRIPTS = ("clang-with-gcc.sh",)


@dataclass(frozen=True)
class BesideCuda(Accelerator):
    release: str  # as its setting has it: `6.3`

    @property
    def version(self) -> str:
        return self.key + self.release

    @property
    def label(self) -> str:
        return self.version

    @property
    def uses_gpu(self) -> bool:
        return True

    @property
    def link_folders(self) -> tuple[str, ...]:
        return (f"{self.home}/lib",)

    @property
    def defaults(self) -> Mapping[str, object]:
        # Its wheel would otherwise have the name of the one for CUDA.
        return {"local_version": "{accelerator}"}

    def refusal(self, arch: str, settings: Mapping[str, object]) -> str | None:
        if arch != "x86_64":
            return f"{self.title} exists only for x86_64"
        if (runtime := settings["cuda_runtime"]) in ("pip", "bundle"):
            return f'a wheel for {self.title} cannot have cuda-runtime = "{runtime}"'
        if settings["wheel_variants"]:
            return f"`wheel-variants` knows only NVIDIA's GPUs, and not {self.title}"
        return None
