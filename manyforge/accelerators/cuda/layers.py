"""The layers that put CUDA's toolkit and libraries into an image, from conda-forge."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from manyforge.accelerators.cuda.libraries import (
    CUDA_LIBS,
    HEADERS_ONLY,
    STATIC,
    STATIC_LIBS,
    cuda_major_of,
    library_name,
)
from manyforge.accelerators.cuda.toolkits import OLDEST_INSTALLABLE_MAJOR, is_installable
from manyforge.errors import UsageError
from manyforge.model.image import (
    GCC_RUNTIME,
    BaseContents,
    ImageSpec,
    Layer,
    PackageRequest,
    RequestWithFallbacks,
)
from manyforge.model.sonames import soname_number
from manyforge.model.versions import numbers

CUDA_HOME = "/usr/local/cuda"
Part = Literal["all", "headers", "runtime"]
_CURRENT_CUDNN = "=9"


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """An entry of `cuda-libs`."""

    name: str
    part: Part
    version: str = ""  # as "=8"
    suffix: str = ""  # tells a second version's package list from the first's

    def __str__(self) -> str:
        return self.name + (HEADERS_ONLY if self.part == "headers" else "") + self.version

    def request(self, toolkit: str) -> PackageRequest:
        library = CUDA_LIBS[self.name]
        packages = {
            "all": library.conda_dev + library.conda,
            "headers": library.conda_dev,
            "runtime": library.conda,
        }[self.part]
        # Any later nvJitLink fits a toolkit, but code built with it would then need that one.
        pinned = self.name == "nvjitlink" and self.part != "runtime"
        version = self.version or (f"={toolkit}" if pinned else "")
        return PackageRequest(
            name=f"cuda-{self.name.replace('-', '_')}{self.suffix}",
            specs=(packages[0] + version, f"cuda-version={toolkit}"),
            only=packages,
            setting="cuda-libs",
        )


def parse_library(text: str) -> Wanted:
    """`cudnn=8`, `cublas-headers`."""
    full = text.replace("<", "=").replace(">", "=").replace("!", "=").partition("=")[0].strip()
    if full in STATIC_LIBS:  # the archives come in a layer of their own
        return Wanted(name=full.removesuffix(STATIC), part="all")
    name = full.removesuffix(HEADERS_ONLY)
    if name not in CUDA_LIBS:
        raise UsageError(
            f"unknown CUDA library {text!r}",
            next_step=f"choose `cuda-libs` from {', '.join(sorted(CUDA_LIBS))}",
        )
    version = text.strip().removeprefix(full).strip()
    return Wanted(name=name, part="all" if name == full else "headers", version=version)


def wanted_libraries(texts: Iterable[str], *, runtime: bool) -> list[Wanted]:
    """Return the named libraries and their dependencies, in the order of the layers."""
    asked = [parse_library(text) for text in texts]
    whole = [library.name for library in asked if library.part == "all"]
    for name in whole:
        whole.extend(need for need in CUDA_LIBS[name].needs if need not in whole)
    found = []
    for name, library in CUDA_LIBS.items():
        versions = {library.version for library in asked if library.name == name}
        if runtime and name in whole and library.conda:
            found += _runtime_versions(name, versions)
        elif not runtime and library.conda_dev and (name in whole or versions):
            part: Part = "all" if name in whole else "headers"
            found.append(Wanted(name=name, part=part, version=_one_version(name, versions)))
    return found


def _runtime_versions(name: str, versions: set[str]) -> list[Wanted]:
    """Where two stages differ in cuDNN, whose soname has its version, the image holds both."""
    if name != "cudnn":
        return [Wanted(name=name, part="runtime", version=max(versions, default=""))]
    exact = _most_exact({version or _CURRENT_CUDNN for version in versions})
    return [
        Wanted(name=name, part="runtime", version=version, suffix=str(index or ""))
        for index, version in enumerate(reversed(exact))
    ]


def _most_exact(versions: set[str]) -> list[str]:
    """Drop each version that a longer one implies, as `=8.9` implies `=8`."""
    return sorted(
        version
        for version in versions
        if version and not any(other.startswith(f"{version}.") for other in versions)
    )


def _one_version(name: str, named: set[str]) -> str:
    versions = _most_exact(named)
    if len(versions) > 1:
        asked = " and ".join(repr(name + version) for version in versions)
        raise UsageError(f"one image cannot hold {asked}", next_step="keep one in `cuda-libs`")
    return versions[0] if versions else ""


def libraries_in_base(
    toolkit: str, facts: Mapping[str, Sequence[str]], wanted: Sequence[str]
) -> tuple[str, ...]:
    present = {
        name
        for name, library in CUDA_LIBS.items()
        if f"{toolkit} {library.header}" in facts["header"]
    }
    for library in map(parse_library, wanted):
        known = [f"={major}" for major in facts["cudnn"][:1] if library.name == "cudnn"]
        if library.version and library.version not in known:
            present.discard(library.name)
    return tuple(sorted(present))


def build_layers(toolkit: str, spec: ImageSpec, base: BaseContents) -> Iterator[Layer]:
    if not base.toolkit:
        yield toolkit_layer(toolkit, spec)
    elif base.toolkit != CUDA_HOME:
        yield Layer(title="the base's CUDA", recipe="own-toolkit.sh", arguments=(base.toolkit,))
    wanted = wanted_libraries(spec.cuda_libs, runtime=False)
    yield from library_layers(
        [library for library in wanted if library.name not in base.cuda_libs], toolkit
    )
    static = [entry.removesuffix(STATIC) for entry in spec.cuda_libs if entry in STATIC_LIBS]
    names = [library.name for library in wanted_libraries(static, runtime=False)]
    if (lacking := [name for name in names if name not in base.cuda_libs]) and is_installable(
        toolkit
    ):
        yield _static_layer(lacking, toolkit, spec)


def runtime_libraries(toolkit: str | None, spec: ImageSpec) -> tuple[list[Wanted], str]:
    """Return the libraries of a runtime image, and the CUDA version to take them from."""
    wanted = wanted_libraries([*spec.cuda_libs, *_linked(spec.libraries)], runtime=True)
    majors = filter(None, map(cuda_major_of, spec.libraries))
    return wanted, toolkit or str(max(majors, default=OLDEST_INSTALLABLE_MAJOR))


def runtime_layers(toolkit: str | None, spec: ImageSpec) -> Iterator[Layer]:
    wanted, version = runtime_libraries(toolkit, spec)
    if toolkit:
        yield stub_layer(toolkit, spec)
    if wanted and not is_installable(version):
        whole = PackageRequest(
            name="cudatoolkit", specs=(f"cudatoolkit={version}",), only=("cudatoolkit",)
        )
        yield Layer(
            title=f"the libraries of CUDA {version}",
            recipe="cuda-libraries.sh",
            arguments=("runtime:cudatoolkit",),
            requests=(whole,),
        )
    yield from library_layers(wanted, version)


def toolkit_layer(toolkit: str, spec: ImageSpec) -> Layer:
    if not is_installable(toolkit):
        glibc = spec.platform.glibc
        raise UsageError(
            f"conda-forge has no compiler for CUDA {toolkit}"
            + (f", and the image {spec.base!r} has none of that version" if spec.base else ""),
            next_step=f"set `image` to one with CUDA {toolkit} and glibc {glibc} or older",
        )
    driver = f"cuda-driver-dev_{spec.built_on.conda_subdir}"
    request = PackageRequest(
        name="toolkit",
        specs=("cuda-nvcc-impl", "cuda-cuobjdump", driver, f"cuda-version={toolkit}"),
        without=GCC_RUNTIME,
        setting="cuda",
    )
    return Layer(
        title=f"CUDA {toolkit}", recipe="toolkit.sh", arguments=(toolkit,), requests=(request,)
    )


def library_layers(wanted: list[Wanted], toolkit: str) -> Iterator[Layer]:
    if not is_installable(toolkit):  # the others come with the toolkit
        wanted = [library for library in wanted if CUDA_LIBS[library.name].separate]
    large = [
        [library]
        for library in wanted
        if CUDA_LIBS[library.name].large and library.part != "headers"
    ]
    small = [library for library in wanted if [library] not in large]
    for group in filter(None, [*large, small]):
        yield Layer(
            title=", ".join(map(str, group)),
            recipe="cuda-libraries.sh",
            arguments=tuple(f"{library.part}:{library.request(toolkit).name}" for library in group),
            requests=tuple(library.request(toolkit) for library in group),
        )


def _static_layer(names: Sequence[str], toolkit: str, spec: ImageSpec) -> Layer:
    """conda-forge lacks the archives of some versions; those of the next one then serve."""
    packages = [CUDA_LIBS[name].conda[0] + STATIC for name in names]
    # These two call the PTX compiler, which must be of their own version.
    compiler = [f"cuda-nvcc-dev_{spec.platform.conda_subdir}"] * bool(
        {"nvrtc", "nvjitlink"} & {*names}
    )
    major, minor = numbers(toolkit)[:2]
    first, *later = (
        (*packages, *compiler, f"cuda-version={major}.{later_minor}")
        for later_minor in range(minor, minor + 10)
    )
    request = RequestWithFallbacks(
        name="cuda-static",
        specs=first,
        otherwise=tuple(later),
        only=(
            *packages,
            *compiler,
            f"libnvptxcompiler-dev_{spec.platform.conda_subdir}",
            "cuda-version",
        ),
        setting="cuda-libs",
    )
    return Layer(
        title=", ".join(name + STATIC for name in names),
        recipe="cuda-static-libraries.sh",
        arguments=(request.name,),
        requests=(request,),
    )


def _linked(sonames: tuple[str, ...]) -> Iterator[str]:
    for soname in sonames:
        name, number = library_name(soname), soname_number(soname)
        if name == "cudnn" and number:
            yield f"cudnn={number}"
        elif name in CUDA_LIBS:
            yield name


def stub_layer(toolkit: str, spec: ImageSpec) -> Layer:
    # The driver is backward compatible, so a later stub serves CUDA 11.
    version = toolkit if is_installable(toolkit) else str(OLDEST_INSTALLABLE_MAJOR)
    driver = f"cuda-driver-dev_{spec.built_on.conda_subdir}"
    requests = [
        PackageRequest(
            name="driver", specs=(driver, f"cuda-version={version}"), only=(driver,), setting="cuda"
        )
    ]
    if "libnvidia-ml.so.1" in spec.libraries:
        requests.append(
            PackageRequest(name="nvml", specs=("cuda-nvml-dev",), only=("cuda-nvml-dev",))
        )
    return Layer(
        title="the driver's stub",
        recipe="driver-stub.sh",
        arguments=tuple(request.name for request in requests),
        requests=tuple(requests),
    )
