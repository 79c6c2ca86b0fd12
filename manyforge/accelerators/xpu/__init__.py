"""Intel's GPUs, with the SYCL compiler of oneAPI from conda-forge."""

import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from manyforge.accelerators.beside_cuda import CLANG_SCRIPTS, BesideCuda
from manyforge.accelerators.xpu.targets import intel_target
from manyforge.errors import ForgeError
from manyforge.model.accelerator import Accelerator, Ask, NoGpu
from manyforge.model.gpu_target import SPIR_V
from manyforge.model.image import GCC_RUNTIME, BaseContents, ImageSpec, Layer, PackageRequest
from manyforge.model.sonames import soname_number, soname_stem
from manyforge.model.versions import numbers

HOME = "/opt/manyforge/oneapi"
GPU_NODES = Path("/sys/class/drm")
_INTEL = "0x8086"
_SYCL = re.compile(r"sycl(-preview)?|ur_loader|mkl_sycl\w*")
# What the compiler links into everything. Without SYCL beside them, they are any other library.
_BESIDE_SYCL = re.compile(r"imf|svml|intlc|irng|iomp5|OpenCL|tbb\w*|mkl_\w+|dnnl|ccl")
_SONAME_OF_YEAR = -2017  # 2025 has libsycl.so.8
# The image's own GCC gives these, and keeps the wheel to its baseline.
_FROM_GCC = (
    *GCC_RUNTIME,
    *(f"{name}_linux-64" for name in ("binutils_impl", "ld_impl", "sysroot", "kernel-headers")),
    *("libgcc-devel_linux-64", "libstdcxx-devel_linux-64", "tzdata"),
)


@dataclass(frozen=True)
class Xpu(BesideCuda):
    @property
    def key(self) -> str:
        return "xpu"

    @property
    def title(self) -> str:
        return f"XPU {self.release}"

    def can_use(self, other: Accelerator) -> bool:
        return isinstance(other, Xpu) and numbers(other.release)[0] == numbers(self.release)[0]

    def own_targets(self, named: Sequence[str]) -> tuple[str, ...]:
        return tuple(filter(intel_target, named))

    def targets(self, named: Sequence[str], *, cell: Accelerator, torch: bool) -> tuple[str, ...]:
        return self.own_targets(named) or (SPIR_V,)

    @property
    def torch_label(self) -> str:
        return self.key

    @property
    def home(self) -> str:
        return HOME

    def image_variables(self) -> Mapping[str, str]:
        return {"CMPLR_ROOT": HOME}

    def build_layers(self, spec: ImageSpec, base: BaseContents) -> Iterator[Layer]:
        yield self._layer("compiler", "dpcpp_impl_linux-64")

    def runtime_layers(self, spec: ImageSpec, base: BaseContents) -> Iterator[Layer]:
        """Include OpenCL for the CPU, so that a test can run kernels without a GPU."""
        if self.libraries_among(spec.libraries):
            yield self._layer("run-time libraries", "intel-sycl-rt", "intel-opencl-rt")

    def _layer(self, what: str, *packages: str) -> Layer:
        request = PackageRequest(
            name="oneapi",
            specs=tuple(f"{name}={self.release}" for name in packages),
            constraints=("icu <0a0",),  # it needs a newer C++ runtime than the baseline's
            without=_FROM_GCC,
            setting="xpu",
        )
        title = f"the {what} of oneAPI {self.release}"
        return Layer(title=title, recipe="oneapi.sh", scripts=CLANG_SCRIPTS, requests=(request,))

    def build_variables(self, targets: Sequence[str]) -> Mapping[str, str]:
        return {"TORCH_XPU_ARCH_LIST": ",".join(target for target in targets if target != SPIR_V)}

    @property
    def clangs(self) -> tuple[str, ...]:
        return f"{HOME}/bin/icpx", f"{HOME}/bin/icx"

    def confirm(
        self, targets: Sequence[str], variables: Mapping[str, str], ask: Ask
    ) -> Mapping[str, str]:
        icpx = shutil.which("icpx", path=variables["PATH"]) or "icpx"
        found = re.search(r"Compiler (\d{4}\.\d+)\S*", ask([icpx, "--version"]) or "")
        if not found or found[1] != self.release:
            raise ForgeError(
                f"{icpx} is {'of oneAPI ' + found[1] if found else 'not a working compiler'}, "
                f"but the job is for {self.title}",
                next_step="take that icpx out of `env`, `packages` or `before-build`",
            )
        return {"icpx": found[0].split()[1]}

    def is_driver(self, soname: str) -> bool:
        return soname_stem(soname) == "ze_intel_gpu"

    def libraries_among(self, needed: Collection[str]) -> set[str]:
        if not (sycl := {soname for soname in needed if _SYCL.fullmatch(soname_stem(soname))}):
            return set()
        return sycl | {soname for soname in needed if _BESIDE_SYCL.fullmatch(soname_stem(soname))}

    def can_load(self, soname: str) -> bool | None:
        number = soname_number(soname) if soname_stem(soname) == "sycl" else None
        return number == numbers(self.release)[0] + _SONAME_OF_YEAR if number else None

    def find_gpu(self) -> str:
        for vendor in sorted(GPU_NODES.glob("renderD*/device/vendor")):
            if vendor.read_text().strip() == _INTEL:
                return f"Intel GPU {vendor.with_name('device').read_text().strip()}"
        raise NoGpu("the kernel lists no GPU of Intel's")
