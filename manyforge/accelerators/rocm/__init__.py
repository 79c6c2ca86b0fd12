"""AMD's ROCm. It comes with a base image, since conda-forge has too little of it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from manyforge.accelerators.beside_cuda import CLANG_SCRIPTS, BesideCuda
from manyforge.accelerators.rocm.targets import amd_target, usual_targets
from manyforge.errors import ForgeError, UsageError
from manyforge.model.accelerator import Accelerator, Ask, NoGpu
from manyforge.model.expected import NO_SIZE_LIMIT
from manyforge.model.image import BaseContents, ImageSpec, Layer
from manyforge.model.sonames import soname_number, soname_stem
from manyforge.model.versions import numbers

HOME = "/opt/rocm"
_LAST_WITH_IMAGE = (7, 2)  # AMD ships later ones as wheels
GPU_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_LIBRARIES = re.compile(
    r"amdhip64|amd_(comgr|smi)|hsa-runtime64|hsakmt|rccl|MIOpen|migraphx\w*|roctx64|roctracer64"
    r"|hip(rtc|blas|blaslt|fft|rand|solver|sparse|sparselt|tensor)"
    r"|roc(blas|fft|rand|solver|sparse|alution|decode|jpeg|m_smi64|m-core|profiler[\w-]*)"
)


@dataclass(frozen=True)
class Rocm(BesideCuda):
    """`release` may name a patch, as AMD's images and torch's builds do."""

    @property
    def key(self) -> str:
        return "rocm"

    @property
    def title(self) -> str:
        return f"ROCm {self.release}"

    def can_use(self, other: Accelerator) -> bool:
        return isinstance(other, Rocm) and numbers(other.release)[0] == numbers(self.release)[0]

    def own_targets(self, named: Sequence[str]) -> tuple[str, ...]:
        return tuple(filter(amd_target, named))

    def targets(self, named: Sequence[str], *, cell: Accelerator, torch: bool) -> tuple[str, ...]:
        return self.own_targets(named) or usual_targets(self.release)

    @property
    def defaults(self) -> Mapping[str, object]:
        # Code for each architecture makes these wheels far larger than any for CUDA.
        return {**super().defaults, "max_size": NO_SIZE_LIMIT}

    def refusal(self, arch: str, settings: Mapping[str, object]) -> str | None:
        if numbers(self.release)[:2] > _LAST_WITH_IMAGE and not settings["image"]:
            return f"AMD publishes no image of {self.title}; set `image` to one with it in {HOME}"
        return super().refusal(arch, settings)

    @property
    def is_installable(self) -> bool:
        return False

    @property
    def vendor_image(self) -> str:
        return f"rocm/dev-almalinux-8:{self.release}-complete"

    @property
    def runs_in_its_base(self) -> bool:
        return True

    @property
    def home(self) -> str:
        return HOME

    def image_variables(self) -> Mapping[str, str]:
        return {"ROCM_PATH": HOME, "ROCM_HOME": HOME, "HIP_PLATFORM": "amd"}

    def build_layers(self, spec: ImageSpec, base: BaseContents) -> Iterator[Layer]:
        if not base.toolkit:
            raise UsageError(
                f"the image {spec.base!r} has no {self.title} in {HOME}",
                next_step="set `image` to one that has, or leave it out to get AMD's",
            )
        yield Layer(
            title=f"the base's {self.title}",
            recipe="rocm.sh",
            scripts=CLANG_SCRIPTS,
            arguments=(base.toolkit,),
        )

    def runtime_layers(self, spec: ImageSpec, base: BaseContents) -> Iterator[Layer]:
        return self.build_layers(spec, base) if spec.base else iter(())

    def build_variables(self, targets: Sequence[str]) -> Mapping[str, str]:
        return {
            "FORCE_CUDA": "1",  # torch's extensions call HIP so
            **dict.fromkeys(("PYTORCH_ROCM_ARCH", "GPU_TARGETS", "GPU_ARCHS"), ";".join(targets)),
        }

    @property
    def clangs(self) -> tuple[str, ...]:
        return f"{HOME}/llvm/bin/clang++", f"{HOME}/llvm/bin/clang"  # hipcc and amdclang call these

    def gpu_listers(self, targets: Sequence[str]) -> Mapping[str, str]:
        programs = ("bin/rocm_agent_enumerator", "llvm/bin/amdgpu-arch", "llvm/bin/offload-arch")
        return {f"{HOME}/{program}": "\n".join(targets) for program in programs}

    def confirm(
        self, targets: Sequence[str], variables: Mapping[str, str], ask: Ask
    ) -> Mapping[str, str]:
        home = variables.get("ROCM_PATH", HOME)
        found = (ask(["cat", f"{home}/.info/version"]) or "").strip().partition("-")[0]
        if not f"{found}.".startswith(f"{self.release}."):
            raise ForgeError(
                f"{home} has {f'ROCm {found}' if found else 'no ROCm'}, "
                f"but the job is for {self.title}",
                next_step="take ROCM_PATH out of `env`, or change `rocm`",
            )
        for target in targets:
            plan_only = ["-###", "-c", "-xhip", f"--offload-arch={target}", "/dev/null"]
            if ask([self.clangs[0], *plan_only]) is None:
                raise ForgeError(
                    f'{self.title} cannot compile for "{target}"',
                    next_step="change `gpu-archs` or `rocm`",
                )
        return {"rocm": found}

    def libraries_among(self, needed: Collection[str]) -> set[str]:
        return {soname for soname in needed if _LIBRARIES.fullmatch(soname_stem(soname))}

    def can_load(self, soname: str) -> bool | None:
        major = soname_number(soname) if soname_stem(soname) == "amdhip64" else None
        return major == numbers(self.release)[0] if major else None

    def find_gpu(self) -> str:
        for node in sorted(GPU_NODES.glob("*/properties")):
            if found := re.search(r"gfx_target_version ([1-9]\d*)(\d\d)(\d\d)", node.read_text()):
                return f"gfx{found[1]}{int(found[2]):x}{int(found[3]):x}"
        raise NoGpu("AMD's driver lists no GPU")
