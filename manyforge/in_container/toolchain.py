"""Proof, before any compiling, that the job has the toolkit and the torch that its name says."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from packaging.version import Version

from manyforge.errors import ForgeError
from manyforge.files import sha256_of, write_whole
from manyforge.gpu_archs import target_of
from manyforge.in_container.commands import Variables, output_of, run
from manyforge.in_container.request import BuildRequest
from manyforge.model.job import CPU, Job

_TORCH_PROBE = Path(__file__).parent / "probes/torch_facts.py"


def _nvccs(variables: Variables) -> set[str]:
    """Build tools differ in where they look."""
    homes = (variables.get(name) for name in ("CUDA_HOME", "CUDA_PATH"))
    found = [shutil.which("nvcc", path=variables["PATH"]), variables.get("CUDACXX")]
    return set(filter(None, found)) | {f"{home}/bin/nvcc" for home in homes if home}


def _confirm_archs(job: Job, nvcc: str, variables: Variables) -> None:
    known = (output_of([nvcc, "--list-gpu-code"], variables) or "").split()
    for arch in job.gpu_archs:
        target = target_of(arch)
        if known and f"sm_{target.major}{target.minor}" not in known:
            raise ForgeError(
                f'CUDA {job.toolkit} cannot compile for "{arch}"; it has {", ".join(known)}',
                next_step="change `gpu-archs` or `cuda`",
            )


def confirm_toolkit(job: Job, variables: Variables) -> dict[str, str]:
    if job.toolkit is None:
        return {}
    versions: dict[str, str] = {}
    for nvcc in sorted(_nvccs(variables)):
        banner = output_of([nvcc, "--version"], variables) or ""
        found = re.search(r"release (\d+\.\d+), V(\S+)", banner)
        if not found or found[1] != job.toolkit:
            raise ForgeError(
                f"{nvcc} is {'CUDA ' + found[1] if found else 'not a working nvcc'}, "
                f"but the job is for CUDA {job.toolkit}",
                next_step="take that nvcc out of `env`, `requires` or `before-build`, "
                "or set `toolkit`",
            )
        if not versions:
            _confirm_archs(job, nvcc, variables)
        versions["nvcc"] = found[2]
    return versions


def _torch_facts(request: BuildRequest, variables: Variables) -> dict[str, Any]:
    """Importing torch takes many seconds, so the answer is kept for each build of torch."""
    identity = [*request.site_packages.glob("torch-*.dist-info/RECORD")]
    identity += request.site_packages.glob("torch/version.py")
    name = "".join(sha256_of(path)[:32] for path in identity)
    kept = Path(request.caches, "downloads/torch-facts", f"{name}.json")
    try:
        return dict(json.loads(kept.read_bytes()))
    except (OSError, ValueError):
        answer = Path(request.work, "torch-facts.json")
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
    job = request.job
    if job.torch is None:
        return None
    facts = _torch_facts(request, variables)
    if Version(Version(facts["version"]).public) != Version(Version(job.torch).public):
        raise ForgeError(
            f"the build has torch {facts['version']}, but the job is for torch {job.torch}",
            next_step="take the other torch out of `before-build`",
        )
    if job.cuda != CPU and facts["cuda"] != job.cuda:
        raise ForgeError(
            f"torch {facts['version']} was built for CUDA {facts['cuda'] or 'none'}, "
            f"but the job is for CUDA {job.cuda}",
            next_step="check `cuda`, and that `torch-index` serves this build of torch",
        )
    return bool(facts["cxx11_abi"])
