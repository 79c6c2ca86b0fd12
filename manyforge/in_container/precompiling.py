"""The bytecode of the large packages that builds import, compiled once for each of their wheels."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from manyforge.in_container.bytecode import keep, restore
from manyforge.in_container.caches import size_limit
from manyforge.in_container.commands import Variables, output_of
from manyforge.in_container.downloads import Downloads
from manyforge.in_container.request import BuildRequest
from manyforge.in_container.toolchain import learn_torch_facts

_COMMANDS = "build_ext, build_py, egg_info, install, install_lib, bdist_wheel"
# What an old release lacks comes last.
_USUAL_IMPORTS = {
    "scikit_build_core": "import scikit_build_core.build.wheel",
    "packaging": "import packaging.requirements, packaging.metadata",
    "pathspec": "import pathspec",
    "setuptools": f"import setuptools.build_meta; from setuptools.command import {_COMMANDS};"
    "import setuptools.config._validate_pyproject",
    "torch": "import torch.utils.cpp_extension",
}


def _archives(package: str, library: Path, python: str, downloads: Path) -> Iterator[Path]:
    for record in library.glob(f"{package}-*.dist-info/RECORD"):
        # The other lines, such as those of scripts, differ between environments.
        lines = record.read_bytes().splitlines()
        own = b"".join(line for line in lines if line.startswith(f"{package}/".encode()))
        digest = hashlib.sha256(own + _USUAL_IMPORTS[package].encode()).hexdigest()
        yield downloads / f"bytecode-{python}-{digest}" / f"{package}.zip"


def precompile(request: BuildRequest, variables: Variables) -> None:
    """Call this before any code of the project's has run, so that none of its edits is kept."""
    library, downloads = request.site_packages, Downloads(Path(request.caches, "downloads"))
    for package, imports in _USUAL_IMPORTS.items():
        for archive in _archives(package, library, request.spec.cell.python, downloads.folder):
            if not restore(archive, library):
                if package == "torch":
                    learn_torch_facts(request, variables, imports)
                else:
                    output_of([request.interpreter, "-I", "-c", imports], variables)
                keep(archive, library, package)
                downloads.prune(older_than=None, max_size=size_limit("downloads"), wait=False)
            with suppress(OSError):
                os.utime(archive.parent)  # pruning goes by the time of last use


def restore_torch(library: Path, python: str, downloads: Path) -> None:
    """A trial keeps none, since the wheel's code has run in it."""
    for archive in _archives("torch", library, python, downloads):
        restore(archive, library)
