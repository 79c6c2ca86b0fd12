"""Wheels that were built elsewhere, as jobs of a release. They are checked, and nothing more."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from manyforge.accelerators import accelerator_of_label
from manyforge.checks.run import check_file
from manyforge.errors import UsageError
from manyforge.files import sha256_of
from manyforge.model.expected import DEFAULT_MAX_SIZE, Expected
from manyforge.model.results import Artifact, Failure
from manyforge.reports.manifest import UNKNOWN, JobRecord
from manyforge.wheels.names import WheelName, parse_wheel_name

_STAGE = "external"
_WARNING = "built elsewhere, from an unknown source; it was checked, but not installed or tried"


def external_record(wheel: Path, built: Sequence[JobRecord], ignore: tuple[str, ...]) -> JobRecord:
    if not wheel.is_file():
        raise UsageError(f"there is no wheel {wheel}", next_step="check its path")
    name = parse_wheel_name(wheel.name)
    report = check_file(wheel, Expected(max_size=DEFAULT_MAX_SIZE, ignore=ignore))
    file = Artifact(file=wheel.name, sha256=sha256_of(wheel), size=wheel.stat().st_size)
    python = re.fullmatch(r"cp3(\d+)", name.pythons[0])
    accelerator = accelerator_of_label(name.label)
    record = JobRecord(
        id=f"{_STAGE}_{wheel.stem}",
        stage=_STAGE,
        platform=name.platforms[0],
        python=f"3.{python[1]}" if python else "3",
        cuda=accelerator.version if accelerator else UNKNOWN,
        local_version=name.label,
        ignore_checks=ignore,
        external=True,
        status="built",
        artifacts=(file,),
        warnings=(_WARNING,),
        reports=(report,),
    )
    # With the label of a job, it belongs in that job's folder of an index.
    if like := next((job for job in built if _has_label(name, job)), None):
        record = replace(record, cuda=like.cuda, torch=like.torch, local_version=like.local_version)
        record = replace(record, torch_index=like.torch_index)
    if not report.errors:
        return record
    failure = Failure(
        cause=f"{wheel.name} failed its checks",
        next_step="mend its build; a check that does not apply goes in --ignore",
        excerpt="\n".join(
            f"{error.path} {error.message} [{error.check}]" for error in report.errors
        ),
    )
    return replace(record, status="failed", artifacts=(), rejected=(file,), failure=failure)


def _has_label(name: WheelName, job: JobRecord) -> bool:
    return bool(job.local_version) and f".{name.label}".endswith(f".{job.local_version}")
