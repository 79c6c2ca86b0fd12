"""Run a module with the bytecode that an earlier container compiled for the same source."""

import gc
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

_LIBRARY = Path(__file__).parent.parent.parent


def _restore(archive: Path) -> bool:
    with suppress(Exception), ZipFile(archive) as kept:  # whatever its damage, we can compile
        if kept.testzip() is None:
            kept.extractall(_LIBRARY)
            return True
    return False


def _keep(archive: Path) -> None:
    partial = archive.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        archive.parent.mkdir(exist_ok=True)
        with ZipFile(partial, "w") as kept:
            for path in _LIBRARY.rglob("*.pyc"):
                kept.write(path, path.relative_to(_LIBRARY))
        partial.replace(archive)


if __name__ == "__main__":
    stem, module = sys.argv.pop(1), sys.argv.pop(1)
    archive = Path(f"{stem}-{module}-{sys.implementation.cache_tag}.zip")
    gc.set_threshold(50_000)  # imports make many objects, and next to no garbage
    was_kept = _restore(archive)
    runpy.run_module(f"manyforge.in_container.{module}", run_name="__main__", alter_sys=True)
    if not (was_kept or module == "caches"):  # which must leave the cache as it has measured it
        _keep(archive)
