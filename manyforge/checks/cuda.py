"""Checks of device code, and of the CUDA version that a wheel claims."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping

from manyforge.accelerators import accelerator_of, as_setting
from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.libraries import cuda_major_of, library_name
from manyforge.accelerators.cuda.targets import target_of, wants_ptx
from manyforge.accelerators.rocm.targets import amd_target
from manyforge.accelerators.xpu.targets import intel_target
from manyforge.binaries.elf import Elf
from manyforge.binaries.fatbin import Fatbin
from manyforge.binaries.foreign import ForeignBinary
from manyforge.checks import gpu_targets
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.accelerator import CPU
from manyforge.model.expected import Expected
from manyforge.model.gpu_target import Target

_CUDA_LABEL = re.compile(r"cu(?:da)?(?P<major>[1-2]\d|[7-9])")
_CUDA_NAME = re.compile(r"_cu(?:da)?(?P<major>[1-2]\d)[\dx]?(_|\Z)")
_DLL = re.compile(r"(cudart|cublas|cublasLt|nvrtc)64_(\d\d)\w*\.dll")

_Code = Mapping[str, Counter[Fatbin]]


def own_code(subject: Subject) -> _Code:
    """Return the non-empty fatbins, except those of NVIDIA's bundled libraries."""
    code = {
        path: Counter({fatbin: count for fatbin, count in fatbins.items() if not fatbin.is_empty})
        for path, fatbins in subject.fatbins.items()
        if not _is_bundled_cuda(path)
    }
    return {path: fatbins for path, fatbins in code.items() if fatbins}


def _is_bundled_cuda(path: str) -> bool:
    folder, file = posixpath.split(path)
    return folder.endswith(".libs") and library_name(file) is not None


def fatbin_structure(subject: Subject, _expected: Expected) -> Faults:
    for path, problem in subject.bad_fatbins.items():
        yield error(path, f"has device code that cannot be read: {problem}")


def device_code(subject: Subject, expected: Expected) -> Faults:
    # A .cu file of host code alone still leaves a fatbin, so an empty one counts here.
    has_any = subject.targets or not all(map(_is_bundled_cuda, subject.fatbins))
    if has_any or not (expected.needs_device_code and subject.is_whole):
        return
    own = (path for path, texts in subject.binary_texts.items() if texts.compiles_kernels)
    if path := next((path for path in own if not _is_bundled_cuda(path)), None):
        yield warning(path, "compiles kernels at run time, and the wheel holds no other GPU code")
    else:
        yield error("", "holds no GPU code: the build has left out its CUDA sources")


def gpu_archs(subject: Subject, expected: Expected) -> Faults:
    code = own_code(subject)
    for arch in dict.fromkeys(expected.gpu_archs) if code or subject.targets else ():
        gpu = amd_target(arch) or intel_target(arch)
        yield from gpu_targets.promise(subject, gpu) if gpu else _promise(code, arch)
    offered = () if expected.gpu_archs else expected.offered_archs
    if others := list(filter(None, (amd_target(arch) or intel_target(arch) for arch in offered))):
        yield from gpu_targets.offer(subject, others)
    elif offered and code:
        yield from _offer(code, max(map(target_of, offered)))


def _offer(code: _Code, newest: Target) -> Faults:
    """Fail a wheel that misses the newest GPU, as one built for its author's card does."""
    fatbins = [fatbin for found in code.values() for fatbin in found]
    if not any(fatbin.runs_on(newest) for fatbin in fatbins):
        held = sorted({target for fatbin in fatbins for target in fatbin.cubins | fatbin.ptx})
        yield error(
            "",
            f"has no code that runs on {newest}, the newest GPU that the build was offered;"
            f" if that is meant, set gpu-archs = {json.dumps(list(map(str, held)))}",
        )


def _promise(code: _Code, arch: str) -> Faults:
    gpu = target_of(arch)
    fatbins = [fatbin for found in code.values() for fatbin in found]
    cubins = {cubin for fatbin in fatbins for cubin in fatbin.cubins}
    ptx = {target for fatbin in fatbins for target in fatbin.ptx}
    holds = f"it has machine code for {_listed(cubins)} and PTX for {_listed(ptx)}"

    def serves_later_gpus(fatbin: Fatbin) -> bool:
        usable = (target for target in fatbin.ptx if target.suffix in ("", gpu.suffix))
        return any(target.runs_on(gpu, as_ptx=True) for target in usable)

    if not any(fatbin.runs_on(gpu) for fatbin in fatbins):
        yield error("", f"has no code that runs on {gpu}; {holds}")
        return
    yield from _gaps(code, lambda fatbin: fatbin.runs_on(gpu), f"no code that runs on {gpu}")
    if not any(cubin.runs_on(gpu) for cubin in cubins):
        yield warning("", f"runs on {gpu} only from PTX, which the driver must first compile")
    elif gpu.suffix and gpu not in cubins | ptx:
        yield warning("", f"runs on that GPU, but was not compiled for {gpu}; {holds}")
    if wants_ptx(arch) and not any(map(serves_later_gpus, fatbins)):
        yield error("", f"has no PTX for {arch}, so it will not run on later GPUs; {holds}")
    elif wants_ptx(arch):
        yield from _gaps(code, serves_later_gpus, f"no PTX for {arch}")


def _gaps(code: _Code, is_served: Callable[[Fatbin], bool], lack: str) -> Faults:
    for path, fatbins in code.items():
        if lacking := sum(count for fatbin, count in fatbins.items() if not is_served(fatbin)):
            yield warning(path, f"has {lack} in {lacking} of its {fatbins.total()} fatbins")


def _listed(targets: set[Target]) -> str:
    return ", ".join(map(str, sorted(targets))) or "none"


def cuda_label(subject: Subject, expected: Expected) -> Faults:
    if subject.name is None:
        return
    binaries: list[tuple[str, Elf | ForeignBinary]]
    binaries = [*subject.loadable.items(), *subject.foreign.items()]
    linked = {
        needed: (path, major)
        for path, binary in binaries
        for needed in binary.needed
        if (major := cuda_major_of(_DLL.sub(r"lib\1.so.\2", needed)))
    }
    majors = {major for _, major in linked.values()}
    for claimed, claim in _claims(subject.name.name, subject.label, expected).items():
        for needed, (path, major) in linked.items():
            if major != claimed:
                # A wheel may hold a library for each CUDA, and choose at run time.
                fault = warning if claimed in majors else error
                yield fault(path, f"needs {needed}, of CUDA {major}, but {claim}")
    if _CUDA_LABEL.search(subject.label) and subject.fatbins and not linked and not expected.cuda:
        yield warning("", f'links CUDA statically, so its label "{subject.label}" is not verified')


def _claims(name: str, label: str, expected: Expected) -> dict[int, str]:
    """The major versions of CUDA that the wheel is said to be for; 0 stands for none."""
    claims = {}
    if expected.cuda:
        accelerator = accelerator_of(expected.cuda)
        major = accelerator.major if isinstance(accelerator, Cuda) else 0
        claims[major] = f"its job has {as_setting(accelerator)}"
    if named := _CUDA_NAME.search(name.lower()):
        claims[int(named["major"])] = f"the wheel is named {name}"
    if (labelled := _CUDA_LABEL.search(label)) or CPU in label:
        claims[int(labelled["major"]) if labelled else 0] = f'the label is "{label}"'
    return claims
