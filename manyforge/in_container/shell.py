"""A shell in a job's environment: `shell WORK_FOLDER`, and `shell WORK_FOLDER build` from it."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from manyforge.errors import ForgeError
from manyforge.in_container.build import BuildEnvironment, build, build_environment, prepare
from manyforge.in_container.environment import Virtualenv
from manyforge.in_container.request import OUTPUT_FOLDER, BuildRequest
from manyforge.in_container.serving import read_request

BUILD_COMMAND = "manyforge-build"


def _complain(error: ForgeError) -> None:
    print(f"error: {error.cause}\n  next: {error.next_step}", file=sys.stderr)


def _open_shell(request: BuildRequest) -> int:
    with build_environment(request) as building:
        try:
            prepare(building)
        except ForgeError as error:
            _complain(error)  # and go on: this may be the very failure to look into
        command = request.interpreter.with_name(BUILD_COMMAND)
        command.write_text(f"#!/bin/sh\nexec {shlex.join([*sys.orig_argv, 'build'])}\n")
        command.chmod(0o755)
        print(f"\nThis is the job {request.name}. `{BUILD_COMMAND}` builds it.", file=sys.stderr)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's to handle
        variables = {**building.variables, "PS1": rf"[{request.name}] \w \$ "}
        return subprocess.call(["bash", "--norc"], env=variables, cwd=building.folder)


def _build_again(request: BuildRequest) -> int:
    """With the shell's variables, so that the user can try other values."""
    environment = Virtualenv(request, os.environ)
    try:
        outcome = build(BuildEnvironment(request, os.environ, environment))
    except ForgeError as error:
        _complain(error)
        return 1
    for name in outcome.files:
        print("built", Path(request.work, OUTPUT_FOLDER, name))
    return 0


if __name__ == "__main__":
    action = _build_again if sys.argv[2:] == ["build"] else _open_shell
    sys.exit(action(read_request()))
