"""CUDA in an x86_64 image for Arm: the compiler and headers are x86_64's, the libraries Arm's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from manyforge.accelerators.cuda import layers
from manyforge.accelerators.cuda.layers import Wanted
from manyforge.accelerators.cuda.libraries import CUDA_LIBS, RUNTIME, STATIC_LIBS, pypi_name
from manyforge.model.image import ImageSpec, Layer, PackageRequest
from manyforge.model.versions import numbers

_STUB_MAKER = "arm_stub.py"
_FIRST_WITH_ARCHIVES_ON_PYPI = 13


def cross_refusal(spec: ImageSpec) -> str | None:
    """Why that image cannot be made with cross-compilers."""
    if not spec.toolkit.is_installable:
        return f"{spec.toolkit.title} cannot be cross-built for Arm"
    if spec.base:
        return "a cross-build for Arm cannot start from an `image`"
    if static := sorted({*spec.cuda_libs} & {*STATIC_LIBS}):
        return f"a cross-build for Arm cannot link {static[0]}"
    return None


def build_layers(toolkit: str, spec: ImageSpec) -> Iterator[Layer]:
    wanted = layers.wanted_libraries(spec.cuda_libs, runtime=False)
    yield layers.toolkit_layer(toolkit, spec)
    yield from layers.library_layers(
        [replace(library, part="headers") for library in wanted], toolkit
    )
    whole = [
        library for library in wanted if library.part == "all" and CUDA_LIBS[library.name].conda
    ]
    libraries = _libraries([Wanted(name=RUNTIME, part="all"), *whole], toolkit)
    if numbers(toolkit)[0] < _FIRST_WITH_ARCHIVES_ON_PYPI:
        packages = tuple(f"cuda-cudart-{part}_linux-aarch64" for part in ("static", "dev"))
        specs = (*packages, f"cuda-version={toolkit}")
        archives = PackageRequest(name="arm-archives", specs=specs, only=packages, setting="cuda")
        libraries = replace(libraries, requests=(*libraries.requests, archives))
    yield libraries


def runtime_layers(toolkit: str | None, spec: ImageSpec) -> Iterator[Layer]:
    wanted, version = layers.runtime_libraries(toolkit, spec)
    if toolkit:
        stub = layers.stub_layer(toolkit, spec)
        binutils = PackageRequest(name="arm-binutils", specs=("binutils_impl_linux-aarch64",))
        yield replace(
            stub,
            recipe="arm-driver-stub.sh",
            scripts=(stub.recipe, _STUB_MAKER),
            requests=(*stub.requests, binutils),
        )
    if wanted:
        yield _libraries(wanted, version)


def _libraries(wanted: Sequence[Wanted], toolkit: str) -> Layer:
    requests = [replace(library, part="runtime").request(toolkit) for library in wanted]
    packages = (pypi_name(CUDA_LIBS[library.name], toolkit) for library in wanted)
    return Layer(
        title=f"Arm's {', '.join(library.name for library in wanted)}",
        recipe="arm-cuda.sh",
        scripts=(_STUB_MAKER,),
        arguments=tuple(
            f"{request.name}:{names}" for request, names in zip(requests, packages, strict=True)
        ),
        requests=tuple(requests),
    )
