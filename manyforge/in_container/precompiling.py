"""The bytecode of the large packages that builds import, compiled once for each of their wheels."""

import os
from contextlib import suppress
from pathlib import Path

from manyforge.files import sha256_of
from manyforge.in_container.bytecode import keep, restore
from manyforge.in_container.caches import size_limit
from manyforge.in_container.commands import Variables, output_of
from manyforge.in_container.downloads import Downloads
from manyforge.in_container.request import BuildRequest

_USUAL_IMPORTS = {
    "scikit_build_core": "scikit_build_core.build.wheel",
    "setuptools": "setuptools.build_meta",
    "torch": "torch.utils.cpp_extension",
}


def precompile(request: BuildRequest, variables: Variables) -> None:
    """Call this before any code of the project's has run, so that none of its edits is kept."""
    library, downloads = request.site_packages, Downloads(Path(request.caches, "downloads"))
    for package, module in _USUAL_IMPORTS.items():
        for record in library.glob(f"{package}-*.dist-info/RECORD"):
            name = f"bytecode-{request.spec.cell.python}-{sha256_of(record)}"
            archive = downloads.folder / name / f"{package}.zip"
            if not restore(archive, library):
                output_of([request.interpreter, "-I", "-c", f"import {module}"], variables)
                keep(archive, library, package)
                downloads.prune(older_than=None, max_size=size_limit("downloads"), wait=False)
            with suppress(OSError):
                os.utime(archive.parent)  # pruning goes by the time of last use
