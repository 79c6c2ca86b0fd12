"""Watches the back end's processes: the variables that they read, and the CMake that they run.

Its imports are late, since CMake starts a dozen Pythons that each ask one small thing.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from .build_cmake import Configured

_READERS = ("os", "collections.abc", "_collections_abc")  # between a script and `os.environ`
_BUILDS = r"--build\b|(^|/)(ninja|g?make)\b"


class Watch:
    def __init__(self, orders: str, project: str, note: Callable[[str, object], None]) -> None:
        """`orders` is JSON from `in_container/settling.py`."""
        self._orders_text = orders
        self._project = project
        self._note = note
        self._reads_cmake_args = False
        self._configured: set[str] = set()

    @property
    def _orders(self) -> Any:
        import json

        return json.loads(self._orders_text)

    def install(self) -> None:
        kind: Any = type(os.environ)
        real = kind.__getitem__

        def getitem(environ: Any, name: Any) -> Any:
            try:
                # Every job with CUDA has FORCE_CUDA=1, but a script may want another spelling.
                is_open = real(environ, name) == "1" and name == "FORCE_CUDA"
            except KeyError:
                is_open = name != "FORCE_CUDA"
            if is_open and environ is os.environ:
                self._answer(name, sys._getframe(1))
            return real(environ, name)

        kind.__getitem__ = getitem
        sys.addaudithook(self._audit)

    def _answer(self, name: str, frame: FrameType) -> None:
        """Set the variable if it is one of the project's switches, or asks where CUDA is."""
        default = None
        while frame.f_back and frame.f_globals.get("__name__") in _READERS:
            if frame.f_code.co_name not in ("get", "getenv", "__contains__"):
                return
            default, frame = frame.f_locals.get("default", default), frame.f_back
        if not self._is_own(frame.f_code.co_filename):
            return
        from . import build_switches

        self._reads_cmake_args |= name == "CMAKE_ARGS"
        value = build_switches.forcing_value(name, default, frame)
        is_folder = bool(build_switches.TOOLKIT_FOLDER.fullmatch(name))
        if is_folder and not default and name != "CUDA_HOME":
            value = os.environ.get("CUDA_HOME")
        if value is None or name in self._orders["named"]:
            return
        if build_switches.is_for_cuda(name) and not self._orders["wants_kernels"]:
            return
        is_known = is_folder or build_switches.is_known(name, self._orders["own_names"])
        self._note("switch", {"name": name, "value": value, "is_set": is_known})
        if is_known:
            os.environ[name] = value

    def _is_own(self, file: str) -> bool:
        if file.startswith("<"):
            return file == "<string>"  # as which setuptools runs setup.py
        path = os.path.abspath(file).replace(os.sep, "/")  # noqa: PTH100
        below = path[len(self._project) :].lower().split("/")
        return path.startswith(self._project) and not {*below} & {*self._orders["vendor_folders"]}

    def _audit(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            _, command, folder, _ = details
        elif event == "os.system":
            command, folder = details[0], None
        else:
            return
        import re

        from .build_cmake import Configured

        words = list(map(str, command if isinstance(command, (list, tuple)) else [command]))
        if self._orders["wants_kernels"] and any(re.search(_BUILDS, word) for word in words):
            for word in (*words, *" ".join(words).split(), "."):
                place = os.path.abspath(os.path.join(str(folder or "."), word))  # noqa: PTH100, PTH118
                if place not in self._configured and os.path.isfile(f"{place}/CMakeCache.txt"):  # noqa: PTH113
                    self._configured.add(place)
                    self._before_building(Configured(place))

    def _before_building(self, configured: Configured) -> None:
        option = None if configured.may_compile_kernels else configured.cuda_option()
        if option is None or option[0] in self._orders["named"]:
            return
        # A script of the project's own may yet compile the kernels in another way.
        is_whole_build = "SKBUILD" in configured.values
        if "SKBUILD_CORE_VERSION" in configured.values and self._orders["takes_defines"]:
            passed_by = "config-settings"
        else:
            passed_by = "CMAKE_ARGS" if is_whole_build or self._reads_cmake_args else "toolchain"
        stops = is_whole_build and self._orders["needs_kernels"]
        name, value = option
        found = {"name": name, "value": value, "passed_by": passed_by, "has_stopped": stops}
        self._note("cmake_option", found)
        if stops:
            raise SystemExit(f"manyforge: the CMake option {name} leaves CUDA off")
