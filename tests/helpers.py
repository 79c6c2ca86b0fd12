"""What tests of every part share."""

import os
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path
from textwrap import dedent

from manyforge.accelerators.cuda import Cuda
from manyforge.model.image import ImageSpec
from manyforge.model.job import BuildSpec, Job, Tests, WheelSpec
from manyforge.model.platform import Platform
from manyforge.plan.stored_job import StoredJob

REPOSITORY = Path(__file__).parent.parent
# Images take minutes to make, so tests use this one unless they are about another.
USUAL_IMAGE = ImageSpec(kind="build", toolkit=Cuda("12.4"))


def manyforge_command(*arguments):
    return [sys.executable, "-m", "manyforge", *map(str, arguments)]


def manyforge(*arguments, cwd=None, env=None, expect=0, input=None):
    """Run the command as a user would. No input may end in a traceback."""
    done = subprocess.run(
        manyforge_command(*arguments),
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=input,
        capture_output=True,
        text=True,
    )
    assert 'manyforge/cli/app.py", line' not in done.stderr, done.stderr
    assert expect is None or done.returncode == expect, done.stdout + done.stderr
    return done


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
    return root


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(folder, message="Add files"):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", message)
    return folder


def make_job(id="wheel_cp311", *, tests=None, timeout=None, test_sdist=False, **keys):
    """A job from flat keys: those that a manifest stores, and the other fields of its parts."""

    def taken(kind):
        return {f.name: keys.pop(f.name) for f in fields(kind) if f.name in keys}

    python = keys.get("python", "3.11")
    usual = {"stage": id.split("_")[0], "platform": Platform().tag, "python": python}
    usual |= {"pythons": (python,), "cuda": "12.4", "toolkit": "12.4"}
    facts = StoredJob(id=id, **usual | taken(StoredJob))
    image = ImageSpec(
        kind="build",
        platform=facts.cell.platform,
        toolkit=facts.validation.runtime.toolkit,
        cuda_libs=facts.cuda_libs,
        base=keys.pop("image", None),
        **taken(ImageSpec),
    )
    stored = {f.name: getattr(facts, f.name) for f in fields(WheelSpec) if hasattr(facts, f.name)}
    build = BuildSpec(
        cell=facts.cell,
        image=image,
        kind=facts.build,
        torch_index=facts.torch_index,
        gpu_archs=facts.gpu_archs,
        wheel=WheelSpec(**stored, **taken(WheelSpec)),
        **keys,
    )
    validation = replace(
        facts.validation,
        built_with=build.requires,
        pass_env=build.pass_env,
        timeout=timeout,
        tests=replace(tests or Tests(), env=build.env),
    )
    return Job(
        id=id,
        needs=facts.needs,
        build=build,
        checks=facts.checks,
        validation=validation,
        stored=facts,
        test_sdist=test_sdist,
        timeout=timeout,
    )
