"""Unpack an archive of libraries and try it."""

from pathlib import Path
from typing import Any

from manyforge.in_container.serving import serve
from manyforge.in_container.validation import reasons
from manyforge.in_container.validation.commands import (
    Outcome,
    clean_variables,
    probe,
    run,
    shell_command,
)
from manyforge.in_container.validation.request import ArchiveAnswer, ArchiveRequest, LibraryToLoad
from manyforge.wheels.archive import BadArchive
from manyforge.wheels.unpack import unpack


def _variables(request: ArchiveRequest, *folders: str) -> dict[str, str]:
    variables = clean_variables(keep_library_path=not request.isolated)
    stub = None if request.has_gpu else request.driver_stub
    search = filter(None, (*folders, variables.get("LD_LIBRARY_PATH"), stub))
    return variables | {"LD_LIBRARY_PATH": ":".join(search)}


def _load(request: ArchiveRequest, folder: Path, library: LibraryToLoad) -> Outcome:
    """Load a library alone; if that fails, retry with the archive's folders on the path."""
    print(f"load {library.path}")
    own = sorted({str((folder / library.path).parent) for library in request.libraries})
    users = [str(folder / user) for user in library.users]
    target: dict[str, Any] = {"path": str(folder / library.path), "module": None}
    target |= {"frameworks": [], "packages": []}
    alone = probe(request.interpreter, "load", _variables(request), folder, **target, users=[])
    if alone.ok:
        return alone
    variables = _variables(request, *own)
    return probe(request.interpreter, "load", variables, folder, **target, users=users)


def _load_all(request: ArchiveRequest, folder: Path) -> ArchiveAnswer:
    for library in request.libraries:
        outcome = _load(request, folder, library)
        print(outcome.output, end="")
        if not outcome.ok:
            missing = reasons.missing_library(outcome)
            why = f"{missing} was not found; put it into the archive" if missing else None
            cause = why or reasons.first_error(outcome)
            return ArchiveAnswer(reason=f"cannot load {library.path}: {cause}")
    count = len(request.libraries)
    return ArchiveAnswer(ran=(f"load {count} librar{'y' if count == 1 else 'ies'}",))


def _test(request: ArchiveRequest, folder: Path, test: str) -> ArchiveAnswer:
    top, *others = folder.iterdir()
    root = str(folder if others or top.name in ("lib", "lib64") or top.is_file() else top)
    variables = _variables(request) | {"ARCHIVE": root}
    variables["MANYFORGE_GPU_VISIBLE"] = str(int(request.has_gpu))
    prefixes = filter(None, (root, variables.get("CMAKE_PREFIX_PATH")))
    variables["CMAKE_PREFIX_PATH"] = ":".join(prefixes)
    print(f"test: {test}")
    (empty := folder.with_name("test")).mkdir()
    outcome = run(shell_command(test, folder), variables, empty)
    reason = "" if outcome.ok else f"the test failed: {reasons.first_error(outcome)}"
    return ArchiveAnswer(ran=("test",), reason=reason)


def try_archive(request: ArchiveRequest) -> ArchiveAnswer:
    folder = Path(request.archive).with_name("unpacked")
    try:
        unpack(Path(request.archive), folder)
    except BadArchive as error:
        return ArchiveAnswer(reason=f"cannot unpack it: {error.cause}")
    return _test(request, folder, request.test) if request.test else _load_all(request, folder)


if __name__ == "__main__":
    serve(try_archive)
