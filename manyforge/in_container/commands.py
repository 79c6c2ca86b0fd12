"""Running programs in the guest. Their output is the job's log."""

import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from manyforge.errors import ForgeError
from manyforge.in_container.request import STEP_MARK

Variables = Mapping[str, str]
Argv = Sequence[str | Path]


def step(name: str) -> None:
    print(STEP_MARK + name, flush=True)


def run(
    argv: Argv, env: Variables, *, what: str, next_step: str, folder: Path | str | None = None
) -> None:
    print("+", shlex.join(map(str, argv)), flush=True)
    if status := subprocess.call(argv, env=env, cwd=folder):
        raise ForgeError(f"{what} failed with exit status {status}", next_step=next_step)


def output_of(argv: Argv, env: Variables, *, folder: Path | str | None = None) -> str | None:
    """None if the program is missing or fails."""
    try:
        done = subprocess.run(argv, env=env, cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="surrogateescape")
