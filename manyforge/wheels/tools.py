"""The two programs that change binaries: auditwheel and patchelf."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from manyforge.errors import ForgeError, UnfitEnvironment
from manyforge.logs import Log


def run_tool(
    argv: Sequence[str], *, doing: str, log: Log, env: Mapping[str, str] | None = None
) -> None:
    # The tools beside this interpreter come first: a project's requirements can bring others.
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)))
    if shutil.which(argv[0], path=path) is None:
        raise UnfitEnvironment(
            f"{argv[0]} is needed to {doing}, and is not on PATH",
            next_step=f"pip install {argv[0]}",
        )
    # What a build sets for its own interpreter is not meant for auditwheel's.
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "PYTHONPATH")}
    done = subprocess.run(
        argv,
        env={**inherited, "PATH": path, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    lines = done.stdout.decode(errors="replace").strip().splitlines()
    for line in lines:
        log(line)
    if done.returncode:
        reason = lines[-1] if lines else f"exit status {done.returncode}"
        raise ForgeError(
            f"{argv[0]} failed to {doing}: {reason}", next_step="see its output in the job's log"
        )
