"""The bytecode of the large packages that builds import, compiled once for each of their wheels."""

import os
from contextlib import suppress
from pathlib import Path

from manyforge.files import sha256_of
from manyforge.in_container.bytecode import keep, restore
from manyforge.in_container.commands import Variables, output_of
from manyforge.in_container.request import BuildRequest

_USUAL_IMPORTS = {
    "scikit_build_core": "scikit_build_core.build.wheel",
    "setuptools": "setuptools.build_meta",
    "torch": "torch.utils.cpp_extension",
}


def precompile(request: BuildRequest, variables: Variables) -> None:
    """Call this before any code of the project's has run, so that none of its edits is kept."""
    library = request.site_packages
    for package, module in _USUAL_IMPORTS.items():
        for record in library.glob(f"{package}-*.dist-info/RECORD"):
            name = f"bytecode-{request.spec.cell.python}-{sha256_of(record)}"
            archive = Path(request.caches, "downloads", name, f"{package}.zip")
            if not restore(archive, library):
                output_of([request.interpreter, "-I", "-c", f"import {module}"], variables)
                keep(archive, library, package)
            with suppress(OSError):
                os.utime(archive.parent)  # pruning goes by the time of last use
