"""Usage: validate_probe.py QUESTION ARGUMENTS_AS_JSON ANSWER_FILE.

Asks one question of the interpreter that runs it. An answer is written only if all went well.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any


def interpreter() -> dict[str, Any]:
    return {
        "executable": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "pip": next(map(str, _pip_programs()), None),
    }


def _pip_programs() -> Any:
    """Ways to run pip under another interpreter that show it no other package."""
    pip, ensurepip = (importlib.util.find_spec(name) for name in ("pip", "ensurepip"))
    if pip and pip.origin:
        yield from Path(pip.origin).parent.glob("__pip-runner__.py")
    folders = [Path(ensurepip.origin).parent / "_bundled"] if ensurepip and ensurepip.origin else []
    folders.append(Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"))
    for folder in folders:
        yield from (wheel / "pip" for wheel in folder.glob("pip-*.whl"))


def _import_frameworks(frameworks: list[str]) -> list[str]:
    present = [name for name in frameworks if importlib.util.find_spec(name)]
    for name in present:
        importlib.import_module(name)
    return present


def imports(frameworks: list[str], modules: list[str], on_gpu: bool) -> dict[str, Any]:
    imported = _import_frameworks(frameworks)
    origins = {}
    for name in modules:
        # Asked first, since a module may put another object in its own place.
        spec = getattr(sys.modules.get(name), "__spec__", None) or importlib.util.find_spec(name)
        importlib.import_module(name)
        origins[name] = spec.origin if spec else None
    answer = {"frameworks": imported, "origins": origins, "versions": _loaded_versions()}
    torch = sys.modules.get("torch")
    if torch:
        cuda = torch.version.cuda
        blind = bool(on_gpu and cuda and not torch.cuda.is_available())
        answer["torch"] = {"version": str(torch.__version__), "cuda": cuda, "blind": blind}
    return answer


def load(
    path: str, module: str | None, frameworks: list[str], packages: list[str], users: list[str]
) -> dict[str, Any]:
    """Load one library, after the frameworks, packages and libraries that are named."""
    _import_frameworks(frameworks)
    for name in packages:
        importlib.import_module(name)
    for user in users:
        with suppress(OSError):  # its own turn will say why
            ctypes.CDLL(user)
    if module and _is_importable(path, module):
        importlib.import_module(module)
    ctypes.CDLL(path)
    return {"versions": _loaded_versions()}


def _is_importable(path: str, module: str) -> bool:
    parent, _, name = module.rpartition(".")
    if Path(path).name[len(name) :] not in importlib.machinery.EXTENSION_SUFFIXES:
        return False
    try:
        if parent:
            importlib.import_module(parent)
    except ModuleNotFoundError:
        return False  # a sub-package for an optional requirement
    # Its package may have imported it under another name, and few modules can start twice.
    return os.path.realpath(path) not in _mapped_files()


def _mapped_files() -> set[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return {line[line.index("/") :] for line in lines if "/" in line}


def _loaded_versions() -> dict[str, str]:
    """What the loaded CUDA runtime and cuDNN say of themselves. Neither needs a driver for it."""
    versions = {}
    for path in _mapped_files():
        stem = Path(path).name.split(".")[0].split("-")[0]
        with suppress(OSError, AttributeError):
            if stem == "libcudart":
                number = ctypes.c_int()
                if ctypes.CDLL(path).cudaRuntimeGetVersion(ctypes.byref(number)) == 0:
                    versions["cuda"] = f"{number.value // 1000}.{number.value % 1000 // 10}"
            elif stem == "libcudnn":
                code = ctypes.CDLL(path).cudnnGetVersion()
                major, rest = divmod(code, 10000 if code >= 90000 else 1000)
                versions["cudnn"] = f"{major}.{rest // 100}.{rest % 100}"
    return versions


if __name__ == "__main__":
    question, arguments, answer_file = sys.argv[1:]
    del sys.argv[1:]  # some packages read the command line on import
    questions: dict[str, Any] = {f.__name__: f for f in (interpreter, imports, load)}
    Path(answer_file).write_text(json.dumps(questions[question](**json.loads(arguments))))
