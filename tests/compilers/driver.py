"""Runs in the container: one job's shell script, with the shims in place."""

import dataclasses
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.append("/manyforge/lib")

from manyforge.compilers.call_log import read_call_log
from manyforge.compilers.config import Config
from manyforge.compilers.install import install_shims, remove_shims
from manyforge.compilers.report import summarize
from manyforge.in_container.pretend_gpu import pretend_gpus
from manyforge.in_container.python_hooks import hook_variables, install_hooks

EPOCH = 1_600_000_000
WORK = Path("/manyforge/work")
ENV = WORK / "env"


def use_interpreter(version, base, uv):
    kept = WORK / f"kept-{version.replace('.', '')}"
    ENV.unlink(missing_ok=True)
    if not kept.exists():
        subprocess.run([uv, "venv", "--quiet", "--python", base, ENV], check=True)
        ENV.rename(kept)
    ENV.symlink_to(kept)


def run(order):
    folder = Path(order["folder"])
    folder.mkdir(exist_ok=True)
    for name, text in order["files"].items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        os.utime(path, (EPOCH, EPOCH))  # as in a build: an edit never shows in the time
    version, base = order["python"], Path(order["base"])
    use_interpreter(version, base, order["uv"])
    config = Config(order["cache"], f"{WORK}/shim", f"{ENV}/bin/python", **order["shim"])
    variables = {**os.environ, **install_shims(config)}
    install_hooks(ENV / f"lib/python{version}/site-packages")
    pretended = pretend_gpus(config, "12.4") if config.pretend_gpu else {}
    variables |= {
        "PATH": f"{ENV}/bin:{variables['PATH']}",
        "VIRTUAL_ENV": str(ENV),
        "UV_CACHE_DIR": "/manyforge/cache/downloads/uv",
        "UV_LINK_MODE": "symlink",
        "UV_LOCK_TIMEOUT": "3600",
        "SOURCE_DATE_EPOCH": str(EPOCH),
        **pretended,
        **hook_variables(config, folder),
        "CACHE": order["cache"],
        "PYTHON_INCLUDE": str(base.parent.parent / f"include/python{version}"),
        "SITE": str(ENV / f"lib/python{version}/site-packages"),
    }
    try:
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", order["script"]],
            cwd=folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        remove_shims(config)
    made = [path for end in ("o", "so", "a", "cubin", "fatbin") for path in folder.glob(f"*.{end}")]
    objects = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in made}
    summary = dataclasses.asdict(summarize(config.work))
    notes = [note for note in read_call_log(config.work) if "outcome" in note]
    return {
        "status": done.returncode,
        "output": done.stdout,
        "objects": objects,
        "notes": notes,
        "other_targets": [note for note in read_call_log(config.work) if "other_targets" in note],
        **summary,
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(run(json.loads(sys.argv[1]))))
