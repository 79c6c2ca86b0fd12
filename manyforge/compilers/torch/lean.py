"""`lean-headers`: a folder of torch's umbrella headers, less the lines that a file does not need.

What a file needs is read from its words. If it names an operator, it gets all forms of that one.
"""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from manyforge.compilers import locks
from manyforge.compilers.cache.digests import digest_bytes, digest_of, read_bytes
from manyforge.compilers.cache.links import Links
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import Command, Option, spelled
from manyforge.compilers.sharing import ctext
from manyforge.compilers.torch.includes import INCLUDE, follow, own_files, torch_of

_API = "torch/csrc/api/include"
_UMBRELLAS = {
    "ATen/Functions.h": "",
    "ATen/NativeFunctions.h": "",
    "ATen/ATen.h": "",
    "torch/extension.h": "",
    "torch/all.h": _API,
    "torch/types.h": _API,
}
_PYTHON = r"py|pybind11|PYBIND11_\w+|Py[A-Z_]\w*|PY_\w+|THP\w+|python"
_REGISTRY = r"\w*TORCH_LIBRARY\w*|TORCH_FN|Library|Dispatcher|RegisterOperators|CppFunction|class_"
_VALUES = rf"IValue|ivalue|jit|\w*List|Dict|\w*TypePtr|{_REGISTRY}"
# A header that an umbrella includes, and the words that keep it. The others always stay.
_NEEDED_FOR = {
    "torch/python.h": _PYTHON,
    "torch/library.h": f"{_REGISTRY}|{_PYTHON}",
    "ATen/core/dispatch/Dispatcher.h": f"{_REGISTRY}|{_PYTHON}",
    "ATen/core/ivalue.h": _VALUES,
    "ATen/core/jit_type.h": _VALUES,
    "torch/autograd.h": "autograd",
    "torch/enum.h": r"nn|enumtype|k(Mean|Sum|None|Nearest|Reflect|Constant)",
    "torch/serialize.h": "save|load|serialize|pickle_save|pickle_load",
    "torch/utils.h": r"\w*Grad(Guard|Mode)|manual_seed|\w+_threads?|parallel_\w+|RECORD_\w+",
    "torch/data.h": "datasets|samplers|transforms|make_data_loader",
    **{
        f"torch/{part}.h": part
        for part in ("fft", "jit", "linalg", "mps", "nested", "nn", "optim", "sparse", "special")
    },
}
_CALL = re.compile(rb"\b(?:at|torch|symint)::(\w+)\s*[(<]")
_NATIVE_CALL = re.compile(rb"\bnative::(\w+)\s*\(")
_FORM = re.compile(r"_*(_symint)?(_outf?)?$")


class Lean(NamedTuple):
    command: Command
    failure_mark: str  # a file that exists once this is known not to compile


def _operators(words: set[str]) -> set[str]:
    """The names of their headers: `add_` and `add_out` are in that of `add`."""
    return {name for word in words for name in (word.strip("_"), _FORM.sub("", word))}


def _umbrellas(torch: str, words: set[str], calls: set[str], natives: set[str]) -> dict[str, bytes]:
    text = "\n".join(words)
    operators = _operators(words | calls)
    operators |= {f"{name}_native" for name in _operators(natives)}

    def kept(line: re.Match[bytes]) -> bytes:
        name = os.fsdecode(line[1])
        if name.startswith("ATen/ops/"):
            return line[0] if name.removeprefix("ATen/ops/")[:-2] in operators else b"\n"
        is_needed = name not in _NEEDED_FOR or re.search(f"(?m)^({_NEEDED_FOR[name]})$", text)
        return line[0] if is_needed else b"\n"

    files = {}
    for name, folder in _UMBRELLAS.items():
        files[name] = INCLUDE.sub(kept, read_bytes(os.path.join(torch, folder, name)))
        if folder:  # some of torch's headers spell it so
            files[f"{folder}/{name}"] = f"#include <{name}>\n".encode()
    return files


def _lean_files(torch: str, own: dict[str, bytes]) -> dict[str, bytes] | None:
    """None for a file that includes no umbrella."""
    words = ctext.words(b"\n".join(map(ctext.bare_code, own.values())))
    natives = words if "native" in words else set()
    files = _umbrellas(torch, words, set(), set())

    def of_torch(path: str) -> bytes | None:
        name = path.removeprefix(f"{torch}/")
        if name.startswith(("ATen/ops/", "pybind11/")):
            return None
        return own.get(path) or files.get(name.removeprefix(f"{_API}/")) or read_bytes(path)

    texts = follow(list(own), [torch, f"{torch}/{_API}"], of_torch)
    if f"{torch}/ATen/Functions.h" not in texts:
        return None
    everything = b"\n".join(texts.values())
    calls, native_calls = (set(pattern.findall(everything)) for pattern in (_CALL, _NATIVE_CALL))
    return _umbrellas(
        torch, words, set(map(os.fsdecode, calls)), natives | set(map(os.fsdecode, native_calls))
    )


def lean_form(config: Config, command: Command) -> Lean | None:
    if not (config.lean_headers and (torch := torch_of(command))) or command.probe:
        return None
    with suppress(OSError):
        own = own_files(config, command, torch)
        if files := _lean_files(torch, own):
            folder = _written(config, files)
            options = Links(config).pattern(" ".join(spelled(command.options)))
            digests = list(map(digest_bytes, own.values()))
            mark = digest_of(folder, options, digests, config.namespace, config.interpreter)
            lean = command._replace(options=(Option("-I", folder), *command.options))
            return Lean(lean, f"{config.cache}/sources/{mark}")
    return None


def _written(config: Config, files: dict[str, bytes]) -> str:
    folder = f"{config.work}/lean/{digest_bytes(b''.join(files.values()))[:20]}"
    with locks.holding(f"{folder}.lock"):
        for name, text in files.items():
            if not os.path.exists(path := f"{folder}/{name}"):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as stream:
                    stream.write(text)
    return folder
