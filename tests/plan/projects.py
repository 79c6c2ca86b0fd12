"""Small projects to plan."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from manyforge.errors import UsageError
from manyforge.model.job import Selection
from manyforge.plan.job_facts import facts_of
from manyforge.plan.planner import plan_project
from tests.helpers import write_files

X86, ARM = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"
PLAIN = {"setup.py": "", "kernel.cu": ""}
LAYERED = PLAIN | {f"lib/{name}/setup.py": "" for name in ("pytorch", "jax", "paddle")}


def flat(job):
    """The values of a job's parts side by side, under the names of their settings."""
    parts = {**vars(job.build.image), **vars(job.build.wheel), **vars(job.build), **vars(job)}
    named = {"image": job.build.image.base, "tests": job.validation.tests, "whole": job}
    return SimpleNamespace(**parts | vars(facts_of(job)) | named)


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
