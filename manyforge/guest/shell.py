"""A shell in a job's environment: `shell WORK_FOLDER`, and `shell WORK_FOLDER build` from it."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from manyforge.errors import ForgeError
from manyforge.guest.build import Workshop, build, prepare, workshop
from manyforge.guest.environment import Environment
from manyforge.guest.order import OUTPUT_FOLDER, Order, read_order

BUILD_COMMAND = "manyforge-build"


def _complain(error: ForgeError) -> None:
    print(f"error: {error.cause}\n  next: {error.next_step}", file=sys.stderr)


def _open_shell(order: Order) -> int:
    with workshop(order) as shop:
        try:
            prepare(shop)
        except ForgeError as error:
            _complain(error)  # and go on: this may be the very failure to look into
        command = order.interpreter.with_name(BUILD_COMMAND)
        command.write_text(f"#!/bin/sh\nexec {shlex.join([*sys.orig_argv, 'build'])}\n")
        command.chmod(0o755)
        print(f"\nThis is the job {order.job.id}. `{BUILD_COMMAND}` builds it.", file=sys.stderr)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the shell's to handle
        variables = {**shop.variables, "PS1": rf"[{order.job.id}] \w \$ "}
        return subprocess.call(["bash", "--norc"], env=variables, cwd=shop.folder)


def _build_again(order: Order) -> int:
    """With the shell's variables, so that the user can try other values."""
    environment = Environment(order, os.environ)
    try:
        outcome = build(Workshop(order, os.environ, environment))
    except ForgeError as error:
        _complain(error)
        return 1
    for name in outcome.files:
        print("built", Path(order.work, OUTPUT_FOLDER, name))
    return 0


if __name__ == "__main__":
    action = _build_again if sys.argv[2:] == ["build"] else _open_shell
    sys.exit(action(read_order(sys.argv[1])))
