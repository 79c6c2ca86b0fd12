"""Loaded by every Python of a build. It runs on any version, and must not slow its start.

It notes which modules the project's scripts miss, answers their questions about GPUs, and has
setuptools accept their absolute paths. Under the back end, it also starts `build_watch`.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any

# Read at once, since a script may clear its environment.
_CALL_LOG = os.environ.get("MANYFORGE_CALL_LOG", "")
_PROJECT = os.environ.get("MANYFORGE_PROJECT_FOLDER", "") + "/"
_WATCH = os.environ.get("MANYFORGE_WATCH", "")
_GPUS = os.environ.get("MANYFORGE_GPUS", "")
_RUN_THE_BACK_END = ("_in_process.py", "torch_parent.py")  # the first is pyproject-hooks'


def _note(name: str, value: object) -> None:
    import json

    with open(_CALL_LOG, "a") as log:  # noqa: PTH123
        log.write(json.dumps({name: value}) + "\n")


def _importer(frame: FrameType | None) -> str:
    """The file whose line asked for a module."""
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_import")):
        frame = frame.f_back
    return frame.f_code.co_filename.replace(os.sep, "/") if frame else ""


class MissingModules:
    """The last finder, so it is asked only for what no other has. A script may hide the error."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        file = _importer(sys._getframe(1))
        # setuptools runs setup.py as "<string>".
        if path is None and (file in ("<string>", "setup.py") or file.startswith(_PROJECT)):
            _note("missing", name)


def _torch_answers(gpus: list[dict[str, Any]]) -> dict[str, Callable[..., Any]]:
    from types import SimpleNamespace

    class Properties(SimpleNamespace):
        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"a pretended GPU has no true answer for {name}")

    def properties(device: Any = None) -> Any:
        text = "" if device is None else str(device).rpartition(":")[2]
        return Properties(**gpus[int(text) if text.isdigit() else 0])

    def capability(device: Any = None) -> tuple[int, int]:
        return properties(device).major, properties(device).minor

    return {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "init": lambda: None,
        "set_device": lambda device: None,
        "get_device_properties": properties,
        "get_device_capability": capability,
        "get_device_name": lambda device=None: properties(device).name,
        "get_arch_list": lambda: ["sm_{major}{minor}".format(**gpu) for gpu in gpus],
        "is_bf16_supported": lambda *_, **__: capability() >= (8, 0),
    }


def _answering(real: Callable[..., Any], answer: Callable[..., Any]) -> Callable[..., Any]:
    import functools

    @functools.wraps(real)
    def function(*arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(1)
        # torch itself would go on to use the GPU, except where it chooses nvcc's flags.
        in_torch = caller.f_globals.get("__name__", "").partition(".")[0] == "torch"
        if in_torch and caller.f_code.co_name != "_get_cuda_arch_flags":
            return real(*arguments, **keywords)
        _note("asked_for_gpu", True)
        return answer(*arguments, **keywords)

    return function


def _pretend_in(torch: ModuleType) -> None:
    import json

    cuda = getattr(torch, "cuda", None)
    for name, answer in _torch_answers(json.loads(_GPUS)).items():
        if hasattr(cuda, name):
            setattr(cuda, name, _answering(getattr(cuda, name), answer))


def _accept_absolute_paths(build_py: Any) -> None:
    """`__file__` was once relative in setup.py. setuptools ends the build at an absolute source."""
    refuse: Any = getattr(build_py, "assert_relative", None)  # it is private, and may go

    def relative(path: str) -> Any:
        if not (os.path.isabs(path) and path.replace(os.sep, "/").startswith(_PROJECT)):  # noqa: PTH117
            return refuse(path)
        _note("absolute", path)
        return os.path.relpath(path)

    build_py.assert_relative = relative


class AfterImport:
    """The first finder. It changes imported modules, and pauses the collector for torch."""

    def __init__(self, changes: dict[str, Callable[[ModuleType], None]]) -> None:
        self._changes = changes

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        if name not in self._changes and name != "torch":
            return None
        from contextlib import nullcontext
        from importlib.machinery import PathFinder

        from .build_garbage import uncollected

        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module: ModuleType) -> None:
            with uncollected() if name == "torch" else nullcontext():
                execute(module)
            if name in self._changes:
                self._changes[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


def install() -> None:
    if _CALL_LOG:
        sys.meta_path.append(MissingModules())
        changes: dict[str, Callable[[ModuleType], None]] = {"torch": _pretend_in} if _GPUS else {}
        changes["setuptools.command.build_py"] = _accept_absolute_paths
        sys.meta_path.insert(0, AfterImport(changes))
        if _WATCH:
            from .build_watch import Watch

            Watch(_WATCH, _PROJECT, _note).install()
        if sys.argv[0].endswith(_RUN_THE_BACK_END):
            import atexit

            from .build_garbage import leave_to_the_system

            atexit.register(leave_to_the_system)  # as the first, so it runs last
