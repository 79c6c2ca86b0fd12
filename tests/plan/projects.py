"""Small projects to plan."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from manyforge.errors import UsageError
from manyforge.model.job import Selection
from manyforge.plan.planner import plan_project
from manyforge.plan.stored_job import stored_job
from tests.helpers import write_files

X86, ARM = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"
PLAIN = {"setup.py": "", "kernel.cu": ""}
LAYERED = PLAIN | {f"lib/{name}/setup.py": "" for name in ("pytorch", "jax", "paddle")}


def flat(job):
    """What the steps are given, side by side, under the names of the settings.

    Only what no step gets under that name, such as `stage`, comes from the stored job.
    """
    build, cell, toolkit = job.build, job.cell, job.build.image.toolkit
    parts = {**vars(build.image), **vars(build.wheel), **vars(build), **vars(job)}
    named = {
        "build": build.kind,
        "cuda": cell.accelerator.version,
        "frameworks": job.validation.frameworks,
        "ignore_checks": job.checks.ignore,
        "image": build.image.base,
        "max_size": job.checks.max_size,
        "platform": cell.platform.tag,
        "python": cell.python,
        "pythons": job.validation.pythons,
        "tests": job.validation.tests,
        "toolkit": toolkit.version if toolkit.uses_gpu else None,
        "torch": cell.torch,
        "has_cuda_sources": job.stored.has_cuda_sources,
        "whole": job,
    }
    return SimpleNamespace(**vars(stored_job(job)) | parts | named)


def flat_plan(*arguments, **options):
    made = plan_project(*arguments, **options)
    return replace(made, jobs=tuple(map(flat, made.jobs)), borrowed=tuple(map(flat, made.borrowed)))


def plan(root, settings=None, files=PLAIN, **flags):
    """Flags are given as on the command line, and the platform does not depend on this machine."""
    write_files(root, files if settings is None else files | {"manyforge.toml": settings})
    said = {name: (text,) if isinstance(text, str) else text for name, text in flags.items()}
    return flat_plan(root, Selection(**{"platform": (X86,), **said, "image": flags.get("image")}))


def jobs(*arguments, **flags):
    return {job.id: job for job in plan(*arguments, **flags).jobs}


def first_job(*arguments, **flags):
    return plan(*arguments, **flags).jobs[0]


def refusal(*arguments, **flags):
    with pytest.raises(UsageError) as caught:
        plan(*arguments, **flags)
    assert caught.value.next_step
    return f"{caught.value.cause}\n{caught.value.next_step}"
