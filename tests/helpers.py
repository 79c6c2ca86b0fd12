"""What tests of every part share."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

from manyforge.images.spec import ImageSpec
from manyforge.model.job import Job

REPOSITORY = Path(__file__).parent.parent
# Images take minutes to make, so tests use this one unless they are about another.
USUAL_IMAGE = ImageSpec(kind="build", toolkit="12.4")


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


def make_job(id="wheel_cp311", **changes):
    python = changes.get("python", "3.11")
    usual = {"stage": id.split("_")[0], "python": python, "pythons": (python,)}
    return Job(id=id, **{**usual, "cuda": "12.4", "toolkit": "12.4", **changes})
