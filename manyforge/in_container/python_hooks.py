"""Putting `probes/build_hooks.py` into the build's environment."""

import shutil
from pathlib import Path

from manyforge.compilers.config import Config

_MODULE = "_manyforge_build_hooks"


def install_hooks(site_packages: Path) -> None:
    shutil.copy(Path(__file__).parent / "probes/build_hooks.py", site_packages / f"{_MODULE}.py")
    (site_packages / f"{_MODULE}.pth").write_text(f"import {_MODULE}; {_MODULE}.install()\n")


def hook_variables(config: Config, project: Path | str) -> dict[str, str]:
    return {
        "MANYFORGE_CALL_LOG": config.call_log,
        "MANYFORGE_PROJECT_FOLDER": str(project),
    }
