"""Judging the wheel of a build that asked for a GPU. Such a build often compiles for only one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from manyforge.checks import cuda
from manyforge.checks.reading import read_subject
from manyforge.checks.run import Check, findings_of, name_of
from manyforge.diagnosis.findings import FORCE_ARCHS
from manyforge.model.build_checks import Observed
from manyforge.model.expected import Expected
from manyforge.model.job import Job
from manyforge.model.results import Failure


def _errors(checks: Sequence[Check], files: Sequence[Path], expected: Expected) -> list[str]:
    wanted = [check for check in checks if name_of(check) not in expected.ignore]
    return [
        finding.message
        for file in files
        if file.suffix == ".whl"
        for finding in findings_of(wanted, read_subject(file, hashed=False), expected)
        if finding.severity == "error"
    ]


def lacking_archs(job: Job, files: Sequence[Path]) -> Failure | None:
    """Also where the settings name no `gpu-archs`: the build was told of the usual ones."""
    expected = replace(job.checks, gpu_archs=job.build.gpu_archs)
    if not (errors := _errors([cuda.gpu_archs], files, expected)):
        return None
    return Failure(
        cause="the build asked for a GPU, and did not compile for all of `gpu-archs`",
        excerpt="\n".join(f"the wheel {error}" for error in errors),
        next_step=FORCE_ARCHS,
    )


def serves_without_gpu(job: Job, files: Sequence[Path], *, has_kernels: bool) -> bool:
    """Whether a build that saw no GPU has compiled the kernels all the same."""
    expected = replace(job.checks, needs_device_code=has_kernels or job.checks.needs_device_code)
    return not (_errors([cuda.device_code], files, expected) or lacking_archs(job, files))


def builds_as_much(second: Observed, first: Observed) -> bool:
    """Whether a second try has compiled every source that the first gave to a compiler."""
    return set(first.sources) <= set(second.sources) - second.failed.keys()
