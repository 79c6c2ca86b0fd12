"""The check of promised GPUs of AMD and Intel, whose code runs on exactly the one that it names."""

import json
import re
from collections.abc import Sequence

from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.gpu_target import SPIR_V

_AMD_SPIR_V = "amdgcnspirv"


def _is_amd(target: str) -> bool:
    return target.startswith(("gfx", _AMD_SPIR_V))


def _runs_on(target: str, gpu: str) -> bool:
    family = re.fullmatch(r"(gfx\d+)(?:-(\d))?-generic", target)
    if family and gpu[:-2] == family[1]:
        # Of the ninth generation, the accelerators are apart from the others.
        is_apart = gpu in ("gfx908", "gfx90a") or gpu.startswith(("gfx94", "gfx95"))
        if family[1] == "gfx9":
            return gpu in ("gfx942", "gfx950") if family[2] else not is_apart
        return family[2] in (None, gpu[-2])
    return target == gpu


def promise(subject: Subject, gpu: str) -> Faults:
    code = {
        path: own
        for path, targets in subject.targets.items()
        if (own := {target for target in targets if _is_amd(target) == _is_amd(gpu)})
    }
    targets = {target for own in code.values() for target in own}
    portable = {SPIR_V, _AMD_SPIR_V}
    if any(_runs_on(target, gpu) for target in targets):
        for path, own in code.items():
            if not (own & portable or any(_runs_on(target, gpu) for target in own)):
                yield warning(path, f"has no code that runs on {gpu}")
    elif targets & portable:
        yield warning("", f"runs on {gpu} only from SPIR-V, which the driver must first compile")
    else:
        holds = ", ".join(sorted(targets)) or "none of that vendor's GPUs"
        yield error("", f"has no code that runs on {gpu}; it has code for {holds}")


def offer(subject: Subject, gpus: Sequence[str]) -> Faults:
    """These vendors' families are in no order, so any of the offered GPUs will do."""
    held = {target for targets in subject.targets.values() for target in targets}
    own = sorted(target for target in held if _is_amd(target) == _is_amd(gpus[0]))
    serves = any(_runs_on(target, gpu) for target in own for gpu in gpus)
    if own and not serves and held.isdisjoint((SPIR_V, _AMD_SPIR_V)):
        yield error(
            "",
            "has no code for any GPU that the build was offered;"
            f" if that is meant, set gpu-archs = {json.dumps(own)}",
        )
