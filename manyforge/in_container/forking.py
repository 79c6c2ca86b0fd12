"""One import of torch for all calls of the back end, each of which runs setup.py anew."""

import ast
import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from manyforge.in_container.commands import Variables

_PARENT = Path(__file__).parent / "probes/torch_parent.py"
# To import one of these changes nothing for torch.
_INERT = {*sys.stdlib_module_names, "distutils", "numpy", "packaging", "setuptools", "wheel"}


def begins_with_torch(script: Path) -> bool:
    """Whether it imports torch before it does anything that could matter to that import."""
    try:
        statements = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False
    for statement in statements:
        match statement:
            case ast.Expr(ast.Constant()):
                continue
            case ast.Import(names):
                modules = [alias.name for alias in names]
            case ast.ImportFrom(str(module), level=0):
                modules = [module]
            case _:
                return False
        for package in (module.partition(".")[0] for module in modules):
            is_own = any((script.parent / f"{package}{end}").exists() for end in ("", ".py"))
            if is_own or package not in _INERT:
                return package == "torch"
    return False


class _Forks:
    """Their parent ends when this is closed or dropped."""

    def __init__(self, python: str, folder: str | None, variables: Variables) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            command = [python, str(_PARENT), str(theirs.fileno())]
            self._parent = subprocess.Popen(
                command, cwd=folder, env=variables, pass_fds=[theirs.fileno()]
            )

    def run(self, arguments: Sequence[str]) -> int | None:
        """Return the exit status of that script, or None if it needs a new process."""
        with suppress(ConnectionError), self._channel.makefile() as answers:
            self._channel.sendall(json.dumps(list(arguments)).encode() + b"\n")
            if answer := answers.readline():
                return os.waitstatus_to_exitcode(int(answer))
        return self._parent.wait() or None

    def close(self) -> None:
        self._channel.close()
        self._parent.wait()


class HookRunner:
    """For one of pyproject-hooks' callers, whose commands all have one folder and environment."""

    def __init__(self, variables: Variables, *, forks: bool) -> None:
        self._variables = variables
        self._may_fork = forks
        self._forks: _Forks | None = None

    def __call__(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        variables = {**self._variables, **(extra_environ or {})}
        if self._may_fork and not self._forks:
            self._forks = _Forks(cmd[0], cwd, variables)
        if (status := self._forks.run(cmd[1:]) if self._forks else None) is None:
            status = subprocess.call(cmd, cwd=cwd, env=variables)
        if status:
            raise subprocess.CalledProcessError(status, cmd)

    def close(self) -> None:
        if self._forks:
            self._forks.close()
