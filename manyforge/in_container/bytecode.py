"""Archives of Python's bytecode, which save the next container from compiling it."""

import os
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile


def restore(archive: Path, library: Path) -> bool:
    with suppress(Exception), ZipFile(archive) as kept:  # whatever its damage, we can compile
        if kept.testzip() is None:
            kept.extractall(library)
            return True
    return False


def keep(archive: Path, library: Path, package: str = ".") -> None:
    partial = archive.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        archive.parent.mkdir(exist_ok=True)
        with ZipFile(partial, "w") as kept:
            for path in (library / package).rglob("*.pyc"):
                kept.write(path, path.relative_to(library))
        partial.replace(archive)
