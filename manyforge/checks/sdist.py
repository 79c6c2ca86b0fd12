"""The check that an sdist holds the project's own headers."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from manyforge.checks.subject import Faults, Include, Subject, warning
from manyforge.model.expected import Expected

_HEADER = re.compile(r".*\.(h|hh|hpp|hxx|cuh|inl|inc|cu)")
# Headers that come with Python, a framework, CUDA or the system, however they are included.
_FOREIGN = re.compile(
    r"(ATen|c10|caffe2|torch|TH|THC|paddle|xla|jaxlib|tensorflow|tsl|absl|pybind11|nanobind|numpy"
    r"|Eigen|unsupported|boost|google|gtest|gmock|glog|fmt|cub|thrust|nvtx3|crt|cooperative_groups"
    r"|hip|sys|linux|bits|arpa|netinet|mach)/.*"
    r"|(Python|structmember|frameobject|datetime|marshal|pythread|pyconfig|patchlevel"
    r"|cuda|cuda_(runtime|fp\d|bf16|profiler|pipeline|occupancy|gl|egl|awbarrier)\w*|cudaTypedefs"
    r"|cudaProfiler|cuComplex|(cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|cutensor"
    r"|nccl|npp|nvjpeg|nvml|nvrtc|nvshmem|nvJitLink|nvToolsExt|sm_\d)\w*|cooperative_groups|mma"
    r"|device_(launch_parameters|functions|types|atomic_functions)|(driver|library|builtin)_types"
    r"|vector_(types|functions)|math_(constants|functions)|assert|ctype|errno|float|inttypes|limits"
    r"|math|signal|std(arg|bool|def|int|io|lib)|strings?|time|unistd|dlfcn|fcntl|pthread|omp|mpi"
    r"|zlib|\w*intrin|arm_neon|[Ww]indows)\.h"
)


def sdist_headers(subject: Subject, _expected: Expected) -> Faults:
    if subject.kind != "sdist" or not subject.is_listed:
        return
    by_file_name: dict[str, list[str]] = defaultdict(list)
    for path in subject.members:
        # The build makes a header from its template.
        made = re.sub(r"\.(in|cmake|cmakein)\Z", "", path)
        by_file_name[posixpath.basename(made)].append(f"/{posixpath.normpath(made)}")
    folders = _header_folders(subject.members)
    reported = set()
    for path, includes in sorted(subject.includes.items()):
        for include in includes:
            header = include.header
            is_new = header not in reported and _is_own(include, folders)
            if is_new and not _is_held(header, by_file_name):
                reported.add(header)
                yield warning(path, f'includes "{header}", which the sdist does not hold')


def _header_folders(members: Iterable[str]) -> set[str]:
    headers = filter(_HEADER.fullmatch, members)
    return {folder for path in headers for folder in path.split("/")[1:-1]} - {"cuda"}


def _is_own(include: Include, folders: set[str]) -> bool:
    if not _HEADER.fullmatch(include.header) or _FOREIGN.fullmatch(include.header):
        return False
    return include.quoted or posixpath.dirname(include.header).partition("/")[0] in folders


def _is_held(header: str, by_file_name: Mapping[str, list[str]]) -> bool:
    """The include path is not known, so any member that ends like the header counts."""
    ending = "/" + re.sub(r"\A(\.\./)+", "", posixpath.normpath(header))
    return any(path.endswith(ending) for path in by_file_name.get(posixpath.basename(header), ()))
