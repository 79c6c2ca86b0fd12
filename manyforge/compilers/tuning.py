"""What makes the compilers quicker for some more memory, and leaves their output as it is."""

import platform
import subprocess
from contextlib import suppress
from pathlib import Path

from manyforge.compilers.config import GCC_HEAP
from manyforge.compilers.locks import holding

HUGE_PAGES_SOURCE = Path(__file__).with_name("huge_pages.c")
# An image for cross-builds brings it, as its compiler could not make it for this processor.
_IN_CROSS_IMAGE = Path("/opt/manyforge/qemu/huge-pages.so")
_KERNELS_CHOICE = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_KILOBYTES_BEFORE_COLLECTING = 2 << 20  # half of what the budget has for a compiler


def tuning_variables(work: str) -> dict[str, str]:
    variables = {GCC_HEAP: str(_KILOBYTES_BEFORE_COLLECTING)}
    with suppress(OSError, subprocess.CalledProcessError):
        if "[madvise]" in _KERNELS_CHOICE.read_text():  # else all get huge pages, or none
            variables["LD_PRELOAD"] = str(_huge_pages_library(work))
    return variables


def _huge_pages_library(work: str) -> Path:
    """The job's first real compile makes it."""
    if _IN_CROSS_IMAGE.exists():
        return _IN_CROSS_IMAGE
    library = Path(work, "huge-pages.so")
    with holding(f"{library}.lock"):
        if not library.exists():
            _compile(library.with_suffix(".new")).rename(library)
    return library


def _compile(library: Path) -> Path:
    target = subprocess.check_output(["gcc", "-dumpmachine"], text=True)
    if not target.startswith(platform.machine()):
        raise OSError("this is a cross-compiler")
    flags = ["-O1", "-shared", "-fPIC", "-w"]
    subprocess.run(
        ["gcc", *flags, HUGE_PAGES_SOURCE, "-o", library], check=True, capture_output=True
    )
    return library
