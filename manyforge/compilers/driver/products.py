"""A note of what each compiler call was to make, from what, and how. The build's checks read it."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from manyforge.compilers.call_log import Product, note
from manyforge.compilers.driver.command import (
    COMPILE_ONLY,
    FLAG_VARIABLES,
    Call,
    Option,
    linked_in,
    sources_in,
    spelled,
)
from manyforge.compilers.patterns import pattern

# Build systems ask the compiler what it can do with files like these.
_LARGEST_PROBE = 4000
_OF_A_CONFIGURE_STEP = pattern(r"/(meson-private|CMakeTmp|CMakeScratch|\.conf_check_\w+)/")
_PROBE_NAME = pattern(
    r"(?i)(^|/|_)(conftest|\w*checks?|probes?|try|detect|has|have|tests?|configure)(\.|/|_)"
    r"|/tmp\w{8}\.\w+$"
)
_MAIN = pattern(rb"\bmain\s*\(")
_MODULE = pattern(rb"PyInit_|PYBIND11_MODULE|NB_MODULE|TORCH_LIBRARY")
_PROCESSOR = pattern(r"-m(?:arch|cpu)=[\w.+-]+|-xHost\b")
_LEVEL = pattern(r"(?<![\w-])-O(\w*)")
_ERROR = pattern(r"(?i)error|undefined|cannot find|killed")
_ERROR_LINES = 4


def looks_like_probe(source: str, output: str) -> bool:
    if output == os.devnull or _OF_A_CONFIGURE_STEP.search(output):
        return True
    text = b""
    with suppress(OSError), open(source, "rb") as stream:
        text = stream.read(_LARGEST_PROBE + 1)
    if len(text) > _LARGEST_PROBE or _MODULE.search(text):
        return False
    in_its_folder = "/".join(source.split("/")[-2:])
    return bool(_MAIN.search(text) or _PROBE_NAME.search(in_its_folder))


def is_small(source: str) -> bool:
    return os.path.isfile(source) and os.path.getsize(source) <= _LARGEST_PROBE


def kind_of(options: Sequence[Option]) -> Literal["object", "library", "program"]:
    names, flags = set(dict(options)), " ".join(spelled(options))
    if names & {*COMPILE_ONLY, "-S", "-ptx", "-cubin", "-fatbin", "-dlink", "-lib", "-r"}:
        return "object"
    return "library" if re.search(r"(?<![\w-])--?shared\b", flags) else "program"


def _first_error(messages: str) -> str:
    lines = messages.splitlines()
    start = next((number for number, line in enumerate(lines) if _ERROR.search(line)), 0)
    return "\n".join(lines[start : start + _ERROR_LINES]) or "the compiler gave no message"


def note_product(work: str, call: Call, status: int, messages: str) -> None:
    given = dict(call.options)
    if call.probe or "-fsyntax-only" in given:
        return
    sources = [os.path.abspath(source) for source in sources_in(call.options)]
    stem = os.path.splitext(os.path.basename(sources[0]))[0] if sources else "a"
    output = os.path.abspath(given.get("-o") or f"{stem}.o")
    variables = [os.environ.get(name, "") for name in FLAG_VARIABLES if call.family == "nvcc"]
    flags = " ".join([*spelled(call.options), *variables])
    processor = ["", *_PROCESSOR.findall(flags)][-1]  # the last one counts
    has_kernels = given.get("-x") == "cu" or any(source.endswith(".cu") for source in sources)
    is_assembly = all(source.endswith((".s", ".S")) for source in sources)
    product: Product = {
        "output": output,
        "kind": kind_of(call.options),
        "sources": [source for source in sources if not looks_like_probe(source, output)],
        "all_small": all(map(is_small, sources)),
        "objects": [os.path.abspath(path) for path in linked_in(call.options)],
        "error": _first_error(messages) if status else "",
        "native": processor if re.search("=native|xHost", processor) else "",
        # nvcc optimises device code unasked, and the host code beside it only launches kernels.
        "optimised": has_kernels or is_assembly or ["0", *_LEVEL.findall(flags)][-1] != "0",
        "device_debug": has_kernels and bool(given.keys() & {"-G", "--device-debug"}),
    }
    note(work, product=product)
