"""Download the wheels that pip would choose: `validation.fetch REQUEST_FILE RESULT_FILE`."""

import json
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

from manyforge.in_container.validation import reasons
from manyforge.in_container.validation.commands import run
from manyforge.in_container.validation.environment import (
    find_interpreter,
    index_variables,
    pip_variables,
)
from manyforge.in_container.validation.request import DownloadRequest
from manyforge.in_container.validation.variant_choice import choose


def fetch(request: DownloadRequest) -> dict[str, Any]:
    """The files, or else a status and its reason."""
    interpreter = find_interpreter(request.interpreter, Path.cwd())
    if interpreter is None or interpreter.pip is None:
        return {"status": "not run", "reason": f"{request.interpreter} cannot run pip"}
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    pip = [interpreter.executable, "-I", interpreter.pip, "download", "--dest", str(folder)]
    flags = ["--no-deps", "--only-binary=:all:", *(["--pre"] if request.pre else [])]
    indexes = index_variables(request.indexes.index_url, request.indexes.extra_index_urls)
    if request.wheel_variants:
        return choose(request, interpreter, indexes)
    variables = pip_variables(request.downloads) | indexes
    outcome = run([*pip, *flags, *request.requirements], variables, Path.cwd())
    if outcome.ok:
        return {"files": sorted(map(str, folder.glob("*.whl")))}
    status = "missing" if reasons.cannot_be_solved(outcome) else "failed"
    return {"status": status, "reason": reasons.installer_error(outcome)}


if __name__ == "__main__":
    request_file, result_file = map(Path, sys.argv[1:])
    request = pickle.loads(request_file.read_bytes())
    result_file.write_text(json.dumps(fetch(request)))
