"""Run a module with the bytecode that an earlier container compiled for the same source."""

import gc
import runpy
import sys
from pathlib import Path

from manyforge.in_container.bytecode import keep, restore

_LIBRARY = Path(__file__).parent.parent.parent

if __name__ == "__main__":
    stem, module = sys.argv.pop(1), sys.argv.pop(1)
    archive = Path(f"{stem}-{module}-{sys.implementation.cache_tag}.zip")
    gc.set_threshold(50_000)  # imports make many objects, and next to no garbage
    was_kept = restore(archive, _LIBRARY)
    runpy.run_module(f"manyforge.in_container.{module}", run_name="__main__", alter_sys=True)
    if not (was_kept or module == "caches"):  # which must leave the cache as it has measured it
        keep(archive, _LIBRARY)
