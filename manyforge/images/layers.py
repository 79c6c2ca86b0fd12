"""An image's layers, in an order that lets images share as many as possible."""

from collections.abc import Iterator

from manyforge.accelerators import CUDA
from manyforge.images import cross_layers
from manyforge.images.conda import OLDEST_GLIBC
from manyforge.model.image import (
    ALLOWED_LIBRARIES,
    GCC_RUNTIME,
    BaseContents,
    ImageSpec,
    Layer,
    PackageRequest,
)
from manyforge.model.platform import BASELINES, Platform
from manyforge.model.versions import (
    interpreter_folder,
    interpreter_tag,
    numbers,
    with_usual_pythons,
)

# Interpreters load the image's own C++ runtime, which a newer one beside them would hide.
_NOT_FOR_PYTHONS = (*GCC_RUNTIME, "ld_impl_linux-64", "ld_impl_linux-aarch64", "tzdata")
_NO_ICU = ("icu <0a0",)  # it needs that newer runtime
_SYSTEM = ("bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
_BUILD_TOOLS = (
    *("bzip2", "cmake>=4.1", "curl", "diffutils", "file", "git", "make", "ninja", "patch"),
    *("pkg-config", "unzip", "xz"),
)
_OF_THE_WHEELS_PROCESSOR = ("pythons.sh", "packages.sh", "allowed-libraries.sh")
_PATCHELF = "patchelf=0.17.2"  # 0.18 writes files that do not load


def interpreter_path(python: str) -> str:
    return f"{interpreter_folder(python)}/bin/python"


def layers_of(spec: ImageSpec, contents: BaseContents) -> list[Layer]:
    missing = [python for python in spec.pythons if python not in contents.pythons]
    usual = [python for python in with_usual_pythons((), spec.arch) if python in missing]
    middle = (_build_layers if spec.kind == "build" else _runtime_layers)(spec, contents)
    layers = [
        *([] if "base.sh" in contents.parts else [_base_layer(spec.platform)]),
        *([cross_layers.emulator_layer(spec.platform)] if spec.cross else []),
        *([_python_layer(usual)] if usual else []),
        *middle,
        *([_packages_layer(spec)] if spec.packages else []),
        *(_python_layer([python]) for python in missing if python not in usual),
    ]
    for_arm = _OF_THE_WHEELS_PROCESSOR if spec.cross else ()
    return [
        cross_layers.with_arm_packages(layer) if layer.recipe in for_arm else layer
        for layer in layers
    ]


def _base_layer(platform: Platform) -> Layer:
    gcc = BASELINES[platform.glibc]
    runtime = ("libgcc-ng", "libstdcxx-ng")
    requests = (
        PackageRequest(name="system", specs=(*_SYSTEM, "tzdata")),
        PackageRequest(
            name="cxx-runtime", specs=tuple(f"{name}={gcc}" for name in runtime), only=runtime
        ),
        PackageRequest(
            name="tool-python",
            specs=("python=3.12", "uv>=0.9,<0.13"),
            constraints=_NO_ICU,
            without=(*_NOT_FOR_PYTHONS, "tk"),
        ),
    )
    return Layer(title="the shell, uv and the tool Python", recipe="base.sh", requests=requests)


def _python_layer(pythons: list[str]) -> Layer:
    return Layer(
        title=f"Python {', '.join(pythons)}",
        recipe="pythons.sh",
        scripts=("adapt_python.py",),
        arguments=tuple(map(interpreter_tag, pythons)),
        requests=tuple(map(python_request, pythons)),
    )


def python_request(python: str) -> PackageRequest:
    version = python.removesuffix("t")
    abi = interpreter_tag(python).partition("-")[2]
    return PackageRequest(
        name=interpreter_tag(python),
        specs=(f"python={version}", f"python_abi {version}.* *_{abi}"),
        constraints=_NO_ICU,
        without=_NOT_FOR_PYTHONS,
        setting="python",
    )


def _packages_layer(spec: ImageSpec) -> Layer:
    request = PackageRequest(
        name="packages",
        specs=spec.packages,
        constraints=spec.toolkit.package_constraints(),
        old_cxx_runtime=True,
        setting="packages" if spec.kind == "build" else "test-packages",
    )
    return Layer(title=", ".join(spec.packages), recipe="packages.sh", requests=(request,))


def _build_layers(spec: ImageSpec, contents: BaseContents) -> Iterator[Layer]:
    tools = PackageRequest(name="build-tools", specs=(*_BUILD_TOOLS, _PATCHELF))
    if "tools.sh" not in contents.parts:
        yield Layer(title="CMake, ninja, git and auditwheel", recipe="tools.sh", requests=(tools,))
    if not contents.gcc:
        yield cross_layers.gcc_layer(spec) if spec.cross else _gcc_layer(spec, contents.glibc)
    yield from spec.toolkit.build_layers(spec, contents)


def _gcc_layer(spec: ImageSpec, glibc: str) -> Layer:
    version, platform = spec.gcc or spec.toolkit.default_gcc, spec.platform.conda_subdir
    fitting = next(
        baseline for baseline in (OLDEST_GLIBC, *BASELINES) if numbers(baseline) >= numbers(glibc)
    )
    sysroot = f"sysroot_{platform}={fitting}"
    requests = (
        PackageRequest(
            name="gcc",
            specs=(f"gxx_impl_{platform}={version}", sysroot, "zlib"),
            without=("libsanitizer", "tzdata"),
            setting="gcc",
        ),
        PackageRequest(name="openmp", specs=("libgomp",), only=("libgomp",)),
    )
    return Layer(title=f"GCC {version}", recipe="gcc.sh", requests=requests)


def _runtime_layers(spec: ImageSpec, contents: BaseContents) -> Iterator[Layer]:
    # For CUDA, the libraries that a wheel links decide, whatever its cell.
    yield from CUDA.runtime_layers(spec, contents)
    if spec.toolkit.key != CUDA.key:
        yield from spec.toolkit.runtime_layers(spec, contents)
    if allowed := sorted(set(spec.libraries) & set(ALLOWED_LIBRARIES)):
        requests = (
            PackageRequest(
                name="allowed", specs=tuple(sorted({ALLOWED_LIBRARIES[name] for name in allowed}))
            ),
            PackageRequest(name="patchelf", specs=(_PATCHELF,)),
        )
        yield Layer(
            title=", ".join(allowed),
            recipe="allowed-libraries.sh",
            arguments=tuple(allowed),
            requests=requests,
        )
