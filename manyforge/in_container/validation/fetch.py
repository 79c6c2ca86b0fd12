"""Find the wheels that an installer chooses for a published release."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from email import message_from_bytes
from pathlib import Path

from manyforge.in_container.serving import serve
from manyforge.in_container.validation import reasons
from manyforge.in_container.validation.commands import Outcome, run
from manyforge.in_container.validation.environment import (
    find_interpreter,
    index_variables,
    pip_variables,
)
from manyforge.in_container.validation.request import ChosenWheel, DownloadAnswer, DownloadRequest
from manyforge.wheels.variants import VARIANT_FILE

_UV = "uv>=0.13.15"  # the image's own uv may be too old for variants


def fetch(request: DownloadRequest) -> DownloadAnswer:
    interpreter = find_interpreter(request.interpreter, Path.cwd())
    if interpreter is None or interpreter.pip is None:
        return DownloadAnswer(status="not run", reason=f"{request.interpreter} cannot run pip")
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    pip = [interpreter.executable, "-I", interpreter.pip]
    indexes = index_variables(request.indexes.index_url, request.indexes.extra_index_urls)
    if request.wheel_variants:
        return _choose_variants(request, pip, indexes, folder)
    flags = ["--dest", str(folder), "--no-deps", "--only-binary=:all:", *["--pre"] * request.pre]
    variables = pip_variables(request.downloads) | indexes
    outcome = run([*pip, "download", *flags, *request.requirements], variables, Path.cwd())
    if not outcome.ok:
        return _failure(outcome)
    return DownloadAnswer(files=tuple(sorted(map(str, folder.glob("*.whl")))))


def _failure(outcome: Outcome) -> DownloadAnswer:
    reason = reasons.installer_error(outcome)
    if reasons.cannot_be_solved(outcome):
        return DownloadAnswer(status="missing", reason=reason)
    return DownloadAnswer(status="failed", reason=reason)


def _choose_variants(
    request: DownloadRequest, pip: list[str], indexes: Mapping[str, str], folder: Path
) -> DownloadAnswer:
    """Only uv knows variants. It cannot download a wheel, so it installs them into a folder."""
    variables, site = pip_variables(request.downloads), folder / "site"
    get_uv = [*pip, "install", "--only-binary=:all:", "--target", str(folder / "uv"), _UV]
    if not (outcome := run(get_uv, variables, folder)).ok:
        reason = f"cannot get {_UV}: {reasons.installer_error(outcome)}"
        return DownloadAnswer(status="failed", reason=reason)
    uv = [str(folder / "uv/bin/uv"), "pip", "install", "--preview-features=wheel-variants"]
    flags = ["--no-config", "--no-cache", "--no-deps", "--no-build", "--target", str(site)]
    flags += ["--python", pip[0], *["--prerelease=allow"] * request.pre]
    outcome = run([*uv, *flags, *request.requirements], {**variables, **indexes}, folder)
    return DownloadAnswer(chosen=tuple(_installed(site))) if outcome.ok else _failure(outcome)


def _installed(site: Path) -> Iterator[ChosenWheel]:
    for info in sorted(site.glob("*.dist-info")):
        metadata = message_from_bytes((info / "METADATA").read_bytes())
        tags = message_from_bytes((info / "WHEEL").read_bytes()).get_all("Tag", [])
        described = info / VARIANT_FILE
        (variant,) = json.loads(described.read_bytes())["variants"] if described.exists() else [""]
        yield ChosenWheel(
            project=metadata["Name"], version=metadata["Version"], tags=tuple(tags), variant=variant
        )


if __name__ == "__main__":
    serve(fetch)
