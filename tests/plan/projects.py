"""Small projects to plan."""

import pytest

from manyforge.errors import UsageError
from manyforge.model.job import Selection
from manyforge.plan.planner import plan_project
from tests.helpers import write_files

X86, ARM = "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"
PLAIN = {"setup.py": "", "kernel.cu": ""}
LAYERED = PLAIN | {f"lib/{name}/setup.py": "" for name in ("pytorch", "jax", "paddle")}


def plan(root, settings=None, files=PLAIN, **flags):
    """Flags are given as on the command line, and the platform does not depend on this machine."""
    write_files(root, files if settings is None else files | {"manyforge.toml": settings})
    said = {name: (text,) if isinstance(text, str) else text for name, text in flags.items()}
    return plan_project(
        root, Selection(**{"platform": (X86,), **said, "image": flags.get("image")})
    )


def jobs(*arguments, **flags):
    return {job.id: job for job in plan(*arguments, **flags).jobs}


def first_job(*arguments, **flags):
    return plan(*arguments, **flags).jobs[0]


def refusal(*arguments, **flags):
    with pytest.raises(UsageError) as caught:
        plan(*arguments, **flags)
    assert caught.value.next_step
    return f"{caught.value.cause}\n{caught.value.next_step}"
