"""An image's layers, in an order that lets images share as many as possible."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from manyforge.errors import UsageError
from manyforge.files import digest_of
from manyforge.images import cuda_packages
from manyforge.images.conda import GLIBC, OLDEST_GLIBC, PackageRequest, subdir
from manyforge.images.cuda_packages import LIBRARIES, Wanted
from manyforge.images.recipes import recipe_text
from manyforge.images.spec import CUDA_HOME, ImageSpec
from manyforge.model.job import USUAL_PYTHONS, python_tag
from manyforge.plan.toolkits import OLDEST_INSTALLABLE_MAJOR, default_gcc, is_installable
from manyforge.wheels import cuda_libraries

# Interpreters load the image's own C++ runtime, which a newer one beside them would hide.
_NOT_FOR_PYTHONS = (
    *("_openmp_mutex", "libgcc", "libgcc-ng", "libgomp", "libstdcxx", "libstdcxx-ng"),
    *("ld_impl_linux-64", "ld_impl_linux-aarch64", "tzdata"),
)
_NO_ICU = ("icu <0a0",)  # it needs that newer runtime
_SYSTEM = ("bash", "coreutils", "findutils", "gawk", "grep", "gzip", "sed", "tar", "which")
_BUILD_TOOLS = (
    *("bzip2", "cmake>=4.1", "curl", "diffutils", "file", "git", "make", "ninja", "patch"),
    *("pkg-config", "unzip", "xz"),
)
_PATCHELF = "patchelf=0.17.2"  # 0.18 writes files that do not load
# Libraries that manylinux_2_28 allows and that a small system may lack.
_ALLOWED = {
    "libatomic.so.1": "libgcc",
    "libexpat.so.1": "libexpat",
    "libGL.so.1": "libgl",
    "libglib-2.0.so.0": "libglib",
    "libgobject-2.0.so.0": "libglib",
    "libgthread-2.0.so.0": "libglib",
    "libICE.so.6": "xorg-libice",
    "libSM.so.6": "xorg-libsm",
    "libX11.so.6": "xorg-libx11",
    "libXext.so.6": "xorg-libxext",
    "libXrender.so.1": "xorg-libxrender",
}


@dataclass(frozen=True, kw_only=True)
class Layer:
    title: str
    recipe: str
    arguments: tuple[str, ...] = ()
    requests: tuple[PackageRequest, ...] = ()
    scripts: tuple[str, ...] = ()  # more files of the recipe
    files: Mapping[str, str] = field(default_factory=dict)

    def digest(self, parent: str) -> str:
        texts = [recipe_text(name).decode() for name in ("common.sh", self.recipe, *self.scripts)]
        requests = [dataclasses.asdict(request) | {"setting": ""} for request in self.requests]
        return short_digest(parent, texts, self.arguments, requests, self.files)


@dataclass(frozen=True, kw_only=True)
class BaseContents:
    """The parts of a base that are used as they are. The default base has none."""

    glibc: str = GLIBC
    parts: tuple[str, ...] = ()  # recipes that a base made by manyforge has been through
    pythons: Mapping[str, str] = field(default_factory=dict)
    gcc: bool = False
    toolkit: str | None = None  # its folder
    cuda_libs: tuple[str, ...] = ()


def short_digest(*parts: object) -> str:
    return digest_of(*parts)[:16]


def interpreter_tag(python: str) -> str:
    """`3.12` -> `cp312-cp312`, as PyPA names the folders."""
    tag = python_tag(python)
    return f"{tag.removesuffix('t')}-{tag}{'m' if python == '3.7' else ''}"


def interpreter_path(python: str) -> str:
    return f"/opt/python/{interpreter_tag(python)}/bin/python"


def layers_of(spec: ImageSpec, contents: BaseContents) -> list[Layer]:
    missing = [python for python in spec.pythons if python not in contents.pythons]
    usual = [python for python in USUAL_PYTHONS if python in missing]
    middle = _build_layers(spec, contents) if spec.kind == "build" else _runtime_layers(spec)
    return [
        *([] if "base.sh" in contents.parts else [_base_layer()]),
        *([_python_layer(usual)] if usual else []),
        *middle,
        *([_packages_layer(spec)] if spec.packages else []),
        *(_python_layer([python]) for python in missing if python not in usual),
    ]


def _base_layer() -> Layer:
    runtime = ("libgcc-ng", "libstdcxx-ng")
    requests = (
        PackageRequest(name="system", specs=(*_SYSTEM, "tzdata")),
        PackageRequest(
            name="cxx-runtime", specs=tuple(f"{name}=8" for name in runtime), only=runtime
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
        requests=tuple(map(_python_request, pythons)),
    )


def _python_request(python: str) -> PackageRequest:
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
        constraints=(f"cuda-version={spec.toolkit}",) if spec.toolkit else (),
        old_cxx_runtime=True,
        setting="packages" if spec.kind == "build" else "test-packages",
    )
    return Layer(title=", ".join(spec.packages), recipe="packages.sh", requests=(request,))


def _build_layers(spec: ImageSpec, contents: BaseContents) -> Iterator[Layer]:
    tools = PackageRequest(name="build-tools", specs=(*_BUILD_TOOLS, _PATCHELF))
    if "tools.sh" not in contents.parts:
        yield Layer(title="CMake, ninja, git and auditwheel", recipe="tools.sh", requests=(tools,))
    if not contents.gcc:
        yield _gcc_layer(spec.gcc or default_gcc(spec.toolkit), spec.arch, contents.glibc)
    if spec.toolkit is None:
        return
    old = not is_installable(spec.toolkit)
    if not contents.toolkit:
        if old:
            raise UsageError(
                f"conda-forge has no compiler for CUDA {spec.toolkit}"
                + (f", and the image {spec.base!r} has none of that version" if spec.base else ""),
                next_step=f"set `image` to one with CUDA {spec.toolkit} and glibc {GLIBC} or older",
            )
        yield Layer(
            title=f"CUDA {spec.toolkit}",
            recipe="toolkit.sh",
            arguments=(spec.toolkit,),
            requests=(cuda_packages.toolkit_request(spec.toolkit, spec.arch),),
        )
    elif contents.toolkit != CUDA_HOME:
        yield Layer(title="the base's CUDA", recipe="own-toolkit.sh", arguments=(contents.toolkit,))
    wanted = [
        each
        for each in cuda_packages.wanted_libraries(spec.cuda_libs, runtime=False)
        if each.name not in contents.cuda_libs and (not old or each.name in cuda_packages.SEPARATE)
    ]
    yield from _library_layers(wanted, spec.toolkit)


def _gcc_layer(version: str, arch: str, glibc: str) -> Layer:
    platform = subdir(arch)
    sysroot = f"sysroot_{platform}={glibc if glibc == OLDEST_GLIBC else GLIBC}"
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


def _library_layers(wanted: list[Wanted], toolkit: str) -> Iterator[Layer]:
    large = [[each] for each in wanted if LIBRARIES[each.name].large and each.part != "headers"]
    small = [each for each in wanted if [each] not in large]
    for group in filter(None, [*large, small]):
        yield Layer(
            title=", ".join(map(str, group)),
            recipe="cuda-libraries.sh",
            arguments=tuple(f"{each.part}:{each.request(toolkit).name}" for each in group),
            requests=tuple(each.request(toolkit) for each in group),
        )


def _runtime_layers(spec: ImageSpec) -> Iterator[Layer]:
    names = [*spec.cuda_libs, *_linked_cuda_libs(spec.libraries)]
    wanted = cuda_packages.wanted_libraries(names, runtime=True)
    majors = filter(None, map(cuda_libraries.cuda_major_of, spec.libraries))
    toolkit = spec.toolkit or str(max(majors, default=OLDEST_INSTALLABLE_MAJOR))
    if spec.toolkit:
        yield _stub_layer(toolkit, spec.arch, "libnvidia-ml.so.1" in spec.libraries)
    if wanted and not is_installable(toolkit):
        whole = PackageRequest(
            name="cudatoolkit", specs=(f"cudatoolkit={toolkit}",), only=("cudatoolkit",)
        )
        yield Layer(
            title=f"the libraries of CUDA {toolkit}",
            recipe="cuda-libraries.sh",
            arguments=("runtime:cudatoolkit",),
            requests=(whole,),
        )
        wanted = [each for each in wanted if each.name in cuda_packages.SEPARATE]
    yield from _library_layers(wanted, toolkit)
    if allowed := sorted(set(spec.libraries) & set(_ALLOWED)):
        requests = (
            PackageRequest(
                name="allowed", specs=tuple(sorted({_ALLOWED[name] for name in allowed}))
            ),
            PackageRequest(name="patchelf", specs=(_PATCHELF,)),
        )
        yield Layer(
            title=", ".join(allowed),
            recipe="allowed-libraries.sh",
            arguments=tuple(allowed),
            requests=requests,
        )


def _linked_cuda_libs(sonames: tuple[str, ...]) -> Iterator[str]:
    for soname in sonames:
        name, number = cuda_libraries.library_name(soname), cuda_libraries.soname_number(soname)
        if name == "cudnn" and number:
            yield f"cudnn={number}"
        elif name in LIBRARIES:
            yield name


def _stub_layer(toolkit: str, arch: str, nvml: bool) -> Layer:
    # The driver is backward compatible, so a later stub serves CUDA 11.
    version = toolkit if is_installable(toolkit) else str(OLDEST_INSTALLABLE_MAJOR)
    driver = f"cuda-driver-dev_{subdir(arch)}"
    requests = [
        PackageRequest(
            name="driver", specs=(driver, f"cuda-version={version}"), only=(driver,), setting="cuda"
        )
    ]
    if nvml:
        requests.append(
            PackageRequest(name="nvml", specs=("cuda-nvml-dev",), only=("cuda-nvml-dev",))
        )
    return Layer(
        title="the driver's stub",
        recipe="driver-stub.sh",
        arguments=tuple(request.name for request in requests),
        requests=tuple(requests),
    )
