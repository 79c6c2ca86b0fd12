"""Unpack an archive of libraries and try it: `validation.archive WORK_FOLDER`."""

import json
import pickle
import sys
from pathlib import Path
from typing import Any

from manyforge.in_container.validation import reasons
from manyforge.in_container.validation.commands import (
    Outcome,
    clean_variables,
    probe,
    run,
    shell_command,
)
from manyforge.in_container.validation.request import ArchiveRequest, LibraryToLoad
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.unpack import unpack


def _variables(request: ArchiveRequest, *folders: str) -> dict[str, str]:
    variables = clean_variables(keep_library_path=not request.isolated)
    stub = None if request.has_gpu else request.driver_stub
    search = filter(None, (*folders, variables.get("LD_LIBRARY_PATH"), stub))
    return variables | {"LD_LIBRARY_PATH": ":".join(search)}


def _load(request: ArchiveRequest, folder: Path, library: LibraryToLoad) -> Outcome:
    """Alone if it can be; else as in a program that was linked against the archive's folders."""
    print(f"load {library.path}")
    own = sorted({str((folder / one.path).parent) for one in request.libraries})
    users = [str(folder / user) for user in library.users]
    target: dict[str, Any] = {"path": str(folder / library.path), "module": None}
    target |= {"frameworks": [], "packages": []}
    alone = probe(request.interpreter, "load", _variables(request), folder, **target, users=[])
    if alone.ok:
        return alone
    variables = _variables(request, *own)
    return probe(request.interpreter, "load", variables, folder, **target, users=users)


def _load_all(request: ArchiveRequest, folder: Path) -> tuple[list[str], str]:
    for library in request.libraries:
        outcome = _load(request, folder, library)
        print(outcome.output, end="")
        if not outcome.ok:
            missing = reasons.missing_library(outcome)
            why = f"{missing} was not found; put it into the archive" if missing else None
            return [], f"cannot load {library.path}: {why or reasons.first_error(outcome)}"
    count = len(request.libraries)
    return [f"load {count} librar{'y' if count == 1 else 'ies'}"], ""


def _test(request: ArchiveRequest, folder: Path, test: str) -> tuple[list[str], str]:
    top, *others = folder.iterdir()
    root = str(folder if others or top.name in ("lib", "lib64") or top.is_file() else top)
    variables = _variables(request) | {"ARCHIVE": root}
    variables["MANYFORGE_GPU_VISIBLE"] = str(int(request.has_gpu))
    prefixes = filter(None, (root, variables.get("CMAKE_PREFIX_PATH")))
    variables["CMAKE_PREFIX_PATH"] = ":".join(prefixes)
    print(f"test: {test}")
    (empty := folder.with_name("test")).mkdir()
    outcome = run(shell_command(test, folder), variables, empty)
    return ["test"], "" if outcome.ok else f"the test failed: {reasons.first_error(outcome)}"


def main(work: Path) -> None:
    request: ArchiveRequest = pickle.loads((work / "request.pickle").read_bytes())
    folder = work / "unpacked"
    try:
        unpack(Path(request.archive), folder)
    except BadArchive as error:
        ran, reason = list[str](), f"cannot unpack it: {error.cause}"
    else:
        test = request.test
        ran, reason = _test(request, folder, test) if test else _load_all(request, folder)
    (work / "trial.json").write_text(json.dumps({"ran": ran, "reason": reason}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
