"""Whether two ways to compile a file give the same functions, on the GPU and on the host.

The host's are compiled without optimisation, since what GCC inlines depends on all else in a file.
"""

import os
import re
import subprocess
from bisect import bisect_left
from collections.abc import Iterator

from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.cache.links import Links
from manyforge.compilers.cache.recipe import Compiler, make_recipe
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import Command, Option
from manyforge.compilers.driver.compile import compile_object, scratch_folder
from manyforge.compilers.torch.pruning import folder_to_prune

_UNOPTIMISED = (
    *("-O0", "-ffunction-sections", "-fdata-sections", "-fno-lto", "-g0"),
    # Or GCC leaves out the clean-up after a call, if it happens to have seen the callee first.
    "-fnon-call-exceptions",
)
# Names that nvcc makes of the file's place, and numbers that count all else in the file.
_OF_THE_UNIT = re.compile(
    r"(?<=_INTERNAL_)\w{8}_\d+_\w+?_cu_\w{8}|(?<=_GLOBAL__N__)\w{8}_\d+_\w+?_cu_\w{8}"
    r"|(?<=manyforge_unit_)\w{20}|(?<=\$L__BB)\d+|(?<=\$str)\$?\d+|(?<=__unnamed_)\d+"
    r"|(?<=__local_depot)\d+|(?<=prototype_)\d+|(?<=\$L__tmp)\d+|(?<=\$L__func_)\w+"
    r"|(?<=\$L__info_string)\d+"
)
_PTX_REMARKS = re.compile(r"//.*|^\s*\.(file|loc)\s.*", re.MULTILINE)
_PTX_FUNCTION = re.compile(
    r"^[. \w]*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)\s*\([^{;]*\{.*?^\}", re.M | re.S
)
_PTX_DATA = re.compile(r"^[. \w]*\.(?:const|global)\s[^=;\n]*?(\w+)[\[\]\d ]*=[^;]*;", re.M)
_HOST_FUNCTION = re.compile(r"^0+ <(.+)>:\n((?:.+\n)*)", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\s+(.*?)\s*$", re.MULTILINE)  # or its relocation
_TARGET = re.compile(r"\b([0-9a-f]+) <.*>")
_PLACE_IN_DATA = re.compile(r"(\s\.(?:rodata|bss|data|LC|nv))\S*")
# They set up what any header declares.
_OF_ALL_HEADERS = re.compile(r"_GLOBAL__sub_I|.*__static_initialization|.*__nv_|.*__sti__")


def _device_functions(scratch: str) -> Iterator[tuple[str, str]]:
    for name in sorted(file for file in os.listdir(scratch) if file.endswith(".ptx")):
        text = _PTX_REMARKS.sub("", read_bytes(f"{scratch}/{name}").decode(errors="replace"))
        text = _OF_THE_UNIT.sub("", text)
        for found in (*_PTX_FUNCTION.finditer(text), *_PTX_DATA.finditer(text)):
            if "unnamed" not in found[1] and found[1] != "str":
                yield f"{found[1]} in {name}", " ".join(found[0].split())


def _host_functions(file: str) -> Iterator[tuple[str, str]]:
    listing = subprocess.check_output(["objdump", "-dr", "--no-show-raw-insn", file], text=True)
    listing = _PLACE_IN_DATA.sub(r"\1", _OF_THE_UNIT.sub("", listing))
    for name, code in _HOST_FUNCTION.findall(listing):
        if not _OF_ALL_HEADERS.match(name):
            yield name, _without_nops(code)


def _without_nops(code: str) -> str:
    """Unoptimised code has a `nop`, or a jump to what follows, wherever a breakpoint may go."""
    kept: list[tuple[int, str]] = []
    for place, text in reversed(_INSTRUCTION.findall(code)):
        address, jump = int(place, 16), text.startswith("jmp") and _TARGET.search(text)
        leads_on = jump and kept and address < int(jump[1], 16) <= kept[-1][0]
        if text != "nop" and not leads_on:
            kept.append((address, text))
    kept.reverse()
    addresses = [address for address, _ in kept]

    def number(target: re.Match[str]) -> str:
        return str(bisect_left(addresses, int(target[1], 16)))

    return "\n".join(_TARGET.sub(number, text) for _, text in kept)


def _functions(config: Config, compiler: Compiler, command: Command) -> dict[str, str]:
    flags = [Option(flag) for flag in _UNOPTIMISED]
    options = [*command.options, *flags]
    if command.family == "nvcc":
        # nvcc's own -O is for the host, and would come last.
        kept = (option for option in command.options if not re.match(r"-O|--optimize", option.name))
        options = [*kept, Option("-Xcompiler", ",".join(_UNOPTIMISED))]
    command = command._replace(options=tuple(options))
    recipe = make_recipe(config, compiler, command, Links(config))
    with scratch_folder(recipe):
        if compile_object(config, command, recipe).status:
            return {}
        return dict((*_device_functions(recipe.scratch), *_host_functions(recipe.output)))


def first_difference(config: Config, compiler: Compiler, plain: Command, lean: Command) -> str:
    """The name of a function that differs, or nothing.

    A function that only one of them has shows in those that call it.
    """
    recipe = make_recipe(config, compiler, lean, Links(config))
    if lean == plain and (plain.probe or not folder_to_prune(config, recipe)):
        return ""
    ours = _functions(config, compiler, lean)
    theirs = _functions(config._replace(lean_headers=False), compiler, plain)
    if not (ours and theirs):
        return "" if ours == theirs else "only one of them compiles"
    return min((name for name in ours.keys() & theirs if ours[name] != theirs[name]), default="")
