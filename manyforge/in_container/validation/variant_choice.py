"""The variant wheels that uv chooses for this machine. pip knows none."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from email import message_from_bytes
from pathlib import Path
from typing import Any

from manyforge.in_container.validation import reasons
from manyforge.in_container.validation.commands import run
from manyforge.in_container.validation.environment import Interpreter, pip_variables
from manyforge.in_container.validation.request import DownloadRequest
from manyforge.wheels.variants import VARIANT_FILE

_UV = "uv>=0.13.15"  # an image's own may be older


def choose(
    request: DownloadRequest, interpreter: Interpreter, indexes: Mapping[str, str]
) -> dict[str, Any]:
    """uv cannot download a wheel, so it installs them, and their metadata says which they were."""
    folder, variables = Path(tempfile.mkdtemp(dir=Path.cwd())), pip_variables(request.downloads)
    pip = [interpreter.executable, "-I", str(interpreter.pip), "install", "--only-binary=:all:"]
    outcome = run([*pip, "--target", folder / "uv", _UV], variables, folder)
    if not outcome.ok:
        return {
            "status": "failed",
            "reason": f"cannot get {_UV}: {reasons.installer_error(outcome)}",
        }
    uv = [str(folder / "uv/bin/uv"), "pip", "install", "--preview-features=wheel-variants"]
    flags = [
        "--no-config",
        "--no-cache",
        "--no-deps",
        "--no-build",
        "--target",
        str(folder / "site"),
    ]
    flags += ["--python", interpreter.executable, *["--prerelease=allow"] * request.pre]
    outcome = run([*uv, *flags, *request.requirements], {**variables, **indexes}, folder)
    if not outcome.ok:
        status = "missing" if reasons.cannot_be_solved(outcome) else "failed"
        return {"status": status, "reason": reasons.installer_error(outcome)}
    return {"chosen": list(_installed(folder / "site"))}


def _installed(site: Path) -> Iterator[dict[str, Any]]:
    for info in sorted(site.glob("*.dist-info")):
        metadata, wheel = (
            message_from_bytes((info / f).read_bytes()) for f in ("METADATA", "WHEEL")
        )
        described = info / VARIANT_FILE
        (variant,) = json.loads(described.read_bytes())["variants"] if described.exists() else [""]
        yield {
            "project": metadata["Name"],
            "version": metadata["Version"],
            "tags": wheel.get_all("Tag", []),
            "variant": variant,
        }
