"""Proof, before any compiling, that the job has the toolkit and the torch that its name says."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import Version

from manyforge.accelerators import accelerator_of_torch, is_same_release
from manyforge.errors import ForgeError
from manyforge.files import sha256_of, write_whole
from manyforge.in_container.commands import Variables, output_of, run
from manyforge.in_container.request import BuildRequest
from manyforge.model.job import BuildSpec

_TORCH_PROBE = Path(__file__).parent / "probes/torch_facts.py"
_ANSWER = "torch-facts.json"


def confirm_toolkit(spec: BuildSpec, variables: Variables) -> Mapping[str, str]:
    return spec.image.toolkit.confirm(
        spec.gpu_archs, variables, lambda argv: output_of(argv, variables)
    )


def _kept_facts(request: BuildRequest) -> Path:
    """Importing torch takes many seconds, so the answer is kept for each build of torch."""
    identity = [*request.site_packages.glob("torch-*.dist-info/RECORD")]
    # The files that answer, in case this job has edited them.
    identity += request.site_packages.glob("torch/version.py")
    identity += request.site_packages.glob("torch/__init__.py")
    name = "".join(sha256_of(path)[:32] for path in identity)
    return Path(request.caches, "downloads/torch-facts-2", f"{name}.json")


def learn_torch_facts(request: BuildRequest, variables: Variables, imports: str) -> None:
    """Run `imports`, and ask torch in the same process. `confirm_torch` reports a failure."""
    answer, program = Path(request.work, _ANSWER), f"{imports}\n{_TORCH_PROBE.read_text()}"
    if output_of([request.interpreter, "-I", "-c", program, answer], variables) is not None:
        write_whole(_kept_facts(request), answer.read_bytes())


def _torch_facts(request: BuildRequest, variables: Variables) -> dict[str, Any]:
    kept = _kept_facts(request)
    try:
        return dict(json.loads(kept.read_bytes()))
    except (OSError, ValueError):
        answer = Path(request.work, _ANSWER)
    run(
        [request.interpreter, "-I", _TORCH_PROBE, answer],
        variables,
        what="importing torch",
        next_step="check `torch`, `torch-index` and `before-build`",
    )
    write_whole(kept, answer.read_bytes())
    return dict(json.loads(answer.read_bytes()))


def confirm_torch(request: BuildRequest, variables: Variables) -> bool | None:
    """Return whether that torch uses the C++11 ABI."""
    torch, accelerator = request.spec.cell.torch, request.spec.cell.accelerator
    if torch is None:
        return None
    facts = _torch_facts(request, variables)
    if Version(Version(facts["version"]).public) != Version(Version(torch).public):
        raise ForgeError(
            f"the build has torch {facts['version']}, but the job is for torch {torch}",
            next_step="take the other torch out of `before-build`",
        )
    theirs = accelerator_of_torch(facts)
    if accelerator.uses_gpu and not is_same_release(accelerator, theirs):
        built_for = theirs.title if theirs.uses_gpu else "CUDA none"
        raise ForgeError(
            f"torch {facts['version']} was built for {built_for}, "
            f"but the job is for {accelerator.title}",
            next_step=f"check `{accelerator.key}`, and that `torch-index` serves this build",
        )
    return bool(facts["cxx11_abi"])
