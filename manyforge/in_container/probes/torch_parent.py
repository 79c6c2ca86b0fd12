"""Imports setuptools and torch, and then runs each command of the back end in a fork of itself.

The first argument is a socket. Each line on it is a script with its arguments, in JSON, and is
answered with a wait status. If a fork might differ from a new process, this one ends instead.
"""

from __future__ import annotations

import gc
import json
import os
import runpy
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules


def _stamp(file: str) -> object:
    """Without the change time, which moves when another job links the file."""
    with suppress(OSError):
        status = Path(file).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _names_in(folder: str) -> set[str]:
    with suppress(OSError):
        return set(os.listdir(folder)) - {"__pycache__"}  # noqa: PTH208
    return set()


def _state(files: list[str]) -> object:
    return [*map(_stamp, files), *map(_names_in, sys.path)]


def _next_fork(channel: socket.socket) -> list[str]:
    """Return the command in each child, and never in the parent."""
    try:
        for name in ("setuptools.build_meta", "torch"):  # in the order of a new process
            import_module(name)
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    except Exception:  # a new process shows the error where setup.py meets it
        os._exit(0)
    files = ["setup.py", *filter(None, (module.get("__file__") for module in modules))]
    imported = _state(files)
    gc.freeze()  # or each fork would copy the pages that its collector looks at
    with channel, channel.makefile() as commands:
        for command in commands:
            # The back end may put the project's folder on the path.
            shadows = {own.name for own in iter_modules([str(Path.cwd())])} & sys.modules.keys()
            if shadows or _state(files) != imported:
                break
            if not (child := os.fork()):
                return list(json.loads(command))
            channel.sendall(b"%d\n" % os.waitpid(child, 0)[1])
    os._exit(0)


if __name__ == "__main__":
    sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    sys.argv = _next_fork(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_path(sys.argv[0], run_name="__main__")
