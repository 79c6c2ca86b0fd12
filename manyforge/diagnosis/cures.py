"""The usual failures of a build, each with the setting that cures it."""

import json
import re
from collections.abc import Callable, Sequence

from manyforge.accelerators import is_driver
from manyforge.accelerators.cuda.libraries import (
    CUDA_LIBS,
    HEADERS_ONLY,
    RUNTIME,
    library_name,
    library_of_header,
    library_of_target,
)
from manyforge.accelerators.cuda.toolkits import describe
from manyforge.diagnosis.errors import DISK_FULL, OUT_OF_MEMORY
from manyforge.model.job import BuildSpec

Cure = Callable[[re.Match[str], BuildSpec], str]

# Modules whose distribution has another name.
_DISTRIBUTIONS = {
    "Cython": "cython",
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "distutils": "setuptools",
    "git": "gitpython",
    "paddle": "paddlepaddle-gpu",
    "pkg_resources": "setuptools<81",
    "skbuild": "scikit-build",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
_PROGRAMS_FROM_PYPI = frozenset({"cmake", "cython", "meson", "ninja", "swig"})
_NEEDS_CUDA = 'this job has no CUDA toolkit: set `cuda` to a version, as in `cuda = "12.8"`'
_NEEDS_TORCH = "the build needs torch: set `torch` to the versions to build for"


def cure_for(lines: Sequence[str], build: BuildSpec) -> str | None:
    """What to change, if `lines`, which hold one error, show a failure that is known."""
    lines = [line for line in lines if not line.lstrip().startswith("-- ")]  # CMake's probes
    # CMake and uv wrap their messages, so a phrase may span lines.
    texts = [*lines, " ".join(" ".join(lines).split())]
    for pattern, cure in _CURES:
        for text in texts:
            if found := pattern.search(text):
                return cure if isinstance(cure, str) else cure(found, build)
    return None


def _named(found: re.Match[str]) -> str:
    return next(filter(None, found.groups()), "")


def _from_conda(missing: str) -> str:
    return f"add the conda-forge package that has {missing} to `packages`"


def _cuda_library(name: str, missing: str, build: BuildSpec) -> str:
    if not build.image.toolkit.uses_gpu:
        return _NEEDS_CUDA
    if name not in CUDA_LIBS:
        return _from_conda(missing)
    chosen = {spec.partition("=")[0] for spec in build.image.cuda_libs}
    if name == RUNTIME or name in chosen:
        return (
            f"the image has {name}, so either the build does not look for {missing} in "
            "$CUDA_HOME, or this version lacks it: see `toolkit`, and versions in `cuda-libs`"
        )
    # The key replaces what was discovered, so naming the missing library alone would lose that.
    kept = (spec for spec in build.image.cuda_libs if spec.partition("=")[0] != name + HEADERS_ONLY)
    add = f'add "{name}" to `cuda-libs`, as in `cuda-libs = {json.dumps([*kept, name])}`'
    if name + HEADERS_ONLY in chosen:
        return f"the image has only the headers of {name}: {add}"
    return f"{missing} comes with {name}: {add}"


def _header(found: re.Match[str], build: BuildSpec) -> str:
    header = _named(found)
    if header.startswith(("torch/", "ATen/", "c10/")):
        return (
            _NEEDS_TORCH if build.cell.torch is None else "add torch's include folders to the build"
        )
    if library := library_of_header(header):
        return _cuda_library(library, header, build)
    if header == "Python.h":
        return "give the compiler the include folder of the Python that runs the build"
    if (package := header.partition("/")[0]) in ("pybind11", "nanobind", "numpy"):
        return f'add "{package}" to `requires`, and its include folder to the build'
    return f"{_from_conda(header)}; if git ignores it in the project, add it to `include`"


def _library(found: re.Match[str], build: BuildSpec) -> str:
    stem = _named(found).removesuffix("_static")
    soname = f"lib{stem}.so"
    if is_driver(soname) and stem != "nvidia-ml":
        where = "link the driver's stub: add -L$CUDA_HOME/lib64/stubs to the linker's flags"
        return where if build.image.toolkit.uses_gpu else _NEEDS_CUDA
    if library := "nvml" if stem == "nvidia-ml" else library_name(soname):
        return _cuda_library(library, soname, build)
    return _from_conda(soname)


def _target(found: re.Match[str], build: BuildSpec) -> str:
    return _cuda_library(library_of_target(found[1]), f"CUDA::{found[1]}", build)


def _package(found: re.Match[str], build: BuildSpec) -> str:
    package = _named(found)
    name = package.lower()
    if name in ("cuda", "cudatoolkit"):
        return _cuda_library(RUNTIME, "the toolkit", build)
    if name == "torch" and build.cell.torch is None:
        return _NEEDS_TORCH
    if library := library_name(f"lib{name}.so"):
        return _cuda_library(library, package, build)
    if name in ("pybind11", "nanobind", "numpy", "torch"):
        return f'have "{name}" in `requires`, and tell the build where it is installed'
    if name.startswith("python"):
        return "ask CMake for `Development.Module`, not `Development`: wheels link no libpython"
    return _from_conda(package)


def _program(found: re.Match[str], build: BuildSpec) -> str:
    program = _named(found).rpartition("/")[2].lower()
    if program == "nvcc":
        return _cuda_library(RUNTIME, "nvcc", build)
    if program in ("apt", "apt-get", "dnf", "yum"):
        return f"the image has no {program}: name conda-forge packages in `packages` instead"
    if program in _PROGRAMS_FROM_PYPI:
        return f'add "{program}" to `requires`'
    return _from_conda(f"the program {program}")


def _module(found: re.Match[str], build: BuildSpec) -> str:
    module, _, inner = found[1].partition(".")
    if module == "torch":
        return f"this torch has no {found[1]}: change `torch`" if build.cell.torch else _NEEDS_TORCH
    if inner and module not in _DISTRIBUTIONS:  # Python names the first part that it cannot find
        return f"the installed {module} lacks {found[1]}: name a version that has it in `requires`"
    return (
        f'add the package that has the module {module} ("{_DISTRIBUTIONS.get(module, module)}") '
        "to `requires`, or to `[build-system] requires` in pyproject.toml"
    )


def _compiler(_: re.Match[str], build: BuildSpec) -> str:
    if not build.image.toolkit.uses_gpu:
        return _NEEDS_CUDA
    toolkit, usual = build.image.toolkit.version, build.image.toolkit.default_gcc
    if build.image.gcc in (None, usual) and not build.image.base:
        return (
            f"nvcc was given another compiler than the image's GCC {usual}: take it out of "
            "`env` (CC, CXX, CUDAHOSTCXX) and the build's flags, and choose one with `gcc`"
        )
    return f'CUDA {toolkit} does not work with this compiler: set `gcc = "{usual}"`'


def _architecture(found: re.Match[str], build: BuildSpec) -> str:
    if not build.image.toolkit.uses_gpu:
        return _NEEDS_CUDA
    toolkit = build.image.toolkit.version
    return (
        f"CUDA {toolkit} cannot build for '{_named(found)}': set `gpu-archs` (and the "
        "project's own list, if it keeps one) to some of "
        f"{', '.join(describe(toolkit).archs)}, or choose another `cuda`"
    )


def _toolkit(_: re.Match[str], build: BuildSpec) -> str:
    return _cuda_library(RUNTIME, "nvcc", build)


def _resolution(_: re.Match[str], build: BuildSpec) -> str:
    cell = build.cell
    return (
        f"the requirements cannot be met for Python {cell.python} on {cell.platform.arch}: change "
        "`requires` or the project's own, or leave this job out with `python` or `exclude`"
    )


_PATTERNS: tuple[tuple[str, Cure | str], ...] = (
    (
        DISK_FULL.pattern,
        "the disk is full: free some space where Docker keeps its data "
        "(`manyforge cache prune` and `manyforge image prune` help), or lower `--jobs`",
    ),
    (
        OUT_OF_MEMORY.pattern,
        "the build ran out of memory: lower `--jobs`, set MAX_JOBS lower in `env`, "
        "name fewer `gpu-archs`, or give Docker more memory",
    ),
    (r"unsupported GNU version|unsupported clang version|amx\w+intrin\.h\(\d+\): error", _compiler),
    (
        r"No CUDA GPUs are available|Found no NVIDIA driver|no GPU was detected",
        "the build asks for this machine's GPU, and builds see none: "
        "set `gpu-archs`, and have the project read CUDAARCHS or TORCH_CUDA_ARCH_LIST",
    ),
    (r"Unsupported gpu architecture '([^']*)'|Unknown CUDA arch \(([^)]*)\)", _architecture),
    (r"Value '([^']*)' is not defined for option 'gpu-(?:name|architecture|code)'", _architecture),
    (
        r"requires \.target sm_\d+|not supported on \.target|CUDA_ARCHITECTURES is empty",
        "the code does not build for one of the GPU architectures: narrow `gpu-archs`",
    ),
    (
        r"Compatibility with CMake < 3\.\d+ has been removed"
        r"|Policy CMP\d+ may not be set to OLD behavior",
        'the project is older than this CMake: set `requires = ["cmake<4"]`',
    ),
    (
        r"CMake \S+ or higher is required",
        'the project needs a newer CMake: add "cmake" to `requires`, or lift its limit there',
    ),
    (r'error: ([^\s:]+): No such file or directory|cannot open source file "([^"]+)"', _header),
    (r"(?:cannot find|unable to find library) -l:?(?:lib)?([\w+-]+)", _library),
    (r"lib([\w+-]+)\.so[\d.]*: cannot open shared object file", _library),
    (r'links to:? (?:target )?"?CUDA::(\w+)', _target),
    (
        r"Could NOT find (\w+)|package configuration file provided by \"([^\"]+)\""
        r"|Dependency \"([^\"]+)\" not found|ERROR: C\S* .*library '([^']+)' not found",
        _package,
    ),
    (r"(?:ModuleNotFound|Import)Error: No module named '([\w.]+)'", _module),
    (r"CUDA_HOME environment variable is not set|No CMAKE_CUDA_COMPILER could", _toolkit),
    (
        r"CERTIFICATE_VERIFY_FAILED|invalid peer certificate|SSL certificate problem"
        r"|certificate verif\w+ failed|self.signed certificate|unable to get local issuer",
        "a server's certificate is not trusted: on this machine, set SSL_CERT_FILE to a bundle "
        "that holds your network's CA, and the build gets a copy",
    ),
    (
        r"ProxyError|[Pp]roxy Authentication Required|Could not resolve proxy|tunnel error"
        r"|Tunnel connection failed|(Unable to|Cannot) connect to proxy|CONNECT tunnel failed",
        "the proxy did not let the build through: check HTTPS_PROXY and NO_PROXY on this machine; "
        "a proxy on its loopback needs `--network host`",
    ),
    (
        r"Could not resolve host|failure in name resolution|Name or service not known|dns error"
        r"|Network is unreachable|Connection refused|[Cc]onnection timed out|Failed to connect",
        "the build cannot reach the server: set HTTPS_PROXY on this machine if your network "
        "needs a proxy, or try `--network host`; `manyforge doctor` tests the network",
    ),
    (r"No solution found|Could not find a version that|ERROR: Cannot install ", _resolution),
    (
        r"(?<![^\s:])([^\s:]+): [Cc]ommand not found|: \d+: ([^\s:]+): not found"
        r"|(Ninja) is required|No such file or directory: '(cmake|ninja|nvcc|meson|swig)'"
        r"|Program '([^']+)' not found",
        _program,
    ),
)
_CURES = tuple((re.compile(pattern), cure) for pattern, cure in _PATTERNS)
