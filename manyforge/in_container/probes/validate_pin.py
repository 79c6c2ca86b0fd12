"""Keeps tests from importing the project's source in place of the installed wheel.

pytest, among others, puts the folder above the tests first on `sys.path`. This file is copied into
a trial's environment, where a .pth file calls `pin`.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


class _InstalledOnly:
    def __init__(self, names: list[str], project: str) -> None:
        self._names = names
        self._project = os.path.realpath(project) + os.sep

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        elsewhere = [
            entry
            for entry in sys.path
            if not (os.path.realpath(entry) + os.sep).startswith(self._project)
        ]
        spec = PathFinder.find_spec(name, elsewhere)
        if spec and spec.origin is None:
            # A namespace package would search all of `sys.path` again whenever that changes.
            folders = (Path(entry, name) for entry in elsewhere)
            spec.submodule_search_locations = [str(folder) for folder in folders if folder.is_dir()]
        return spec


def pin(names: list[str], project: str) -> None:
    sys.meta_path.insert(0, _InstalledOnly(names, project))
