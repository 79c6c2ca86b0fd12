"""The layers that let an x86_64 image build for Arm and try the result."""

from dataclasses import replace

from manyforge.compilers.tuning import HUGE_PAGES_SOURCE
from manyforge.model.image import ArmRequest, ImageSpec, Layer, PackageRequest
from manyforge.model.platform import Platform

GCC = "14"
_ZLIB = ArmRequest(name="arm-zlib", specs=("zlib",), only=("zlib", "libzlib"))


def _compiler(name: str, subdir: str, version: str, platform: Platform) -> PackageRequest:
    return PackageRequest(
        name=name,
        specs=(f"gxx_impl_{subdir}={version}", f"sysroot_{subdir}={platform.glibc}"),
        without=("tzdata",),
        setting="gcc",
    )


def emulator_layer(platform: Platform) -> Layer:
    """Return the layer with qemu. Its compilers build two small libraries and are removed."""
    requests = (
        PackageRequest(name="qemu", specs=("qemu-execve-aarch64>=9",)),
        _compiler("arm-gcc", platform.conda_subdir, GCC, platform),
        _compiler("own-gcc", "linux-64", "13", platform),
        _ZLIB,
    )
    return Layer(
        title="qemu",
        recipe="arm-emulator.sh",
        scripts=("run_arm.c",),
        requests=requests,
        files={HUGE_PAGES_SOURCE.name: HUGE_PAGES_SOURCE.read_text()},
    )


def gcc_layer(spec: ImageSpec) -> Layer:
    version = spec.gcc or (GCC if spec.toolkit.torch_takes_gcc(GCC) else spec.toolkit.default_gcc)
    return Layer(
        title=f"GCC {version} for Arm",
        recipe="arm-gcc.sh",
        scripts=("arm_stub.py",),
        arguments=(spec.platform.baseline,),
        requests=(_compiler("arm-gcc", spec.platform.conda_subdir, version, spec.platform), _ZLIB),
    )


def with_arm_packages(layer: Layer) -> Layer:
    """Make a layer take the Arm builds of its packages."""
    requests = tuple(
        request if request.name == "patchelf" else ArmRequest(**vars(request))
        for request in layer.requests
    )
    if layer.recipe == "pythons.sh":
        layer = replace(layer, recipe="arm-pythons.sh", scripts=(layer.recipe, *layer.scripts))
    return replace(layer, requests=requests)
