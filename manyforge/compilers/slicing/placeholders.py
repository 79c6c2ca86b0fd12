"""What a slice hands the build in place of the objects that other slices compile.

A placeholder is an empty object with a mark, which stands for the call that would make the real
one. It never passes through the cache. A library that is linked from placeholders is a placeholder
too. A program becomes a script that makes the real one when it is run, so a generator works, and a
test program that nobody runs costs nothing.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from manyforge.compilers import locks
from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.call_log import note
from manyforge.compilers.config import NESTED, Config
from manyforge.compilers.driver.command import (
    FLAG_VARIABLES,
    Call,
    Command,
    Option,
    linked_in,
    sources_in,
    spelled,
)
from manyforge.compilers.driver.depfile import write_depfile
from manyforge.compilers.driver.products import kind_of
from manyforge.compilers.patterns import pattern
from manyforge.compilers.slicing import MAKE_REAL
from manyforge.compilers.slicing.shares import SLICE_VARIABLE

_MARK = "manyforge-placeholder-"
_BLANK = "0" * 16
_LIBRARY = pattern(r".*\.(o|a|so(\.\d+)*)")


def _folder(config: Config) -> str:
    return f"{config.work}/placeholders"


def _template(config: Config) -> str:
    """The mark is in the section `.comment`, which links and `strip` keep."""
    path = f"{_folder(config)}/template.o"
    with locks.holding(f"{path}.lock"):
        if not os.path.exists(path):
            compile = [config.compilers[f"{config.bin}/gcc"], "-xc", "-c", "-", "-o", path]
            subprocess.run(compile, input=f'#ident "{_MARK}{_BLANK}"\n'.encode(), check=True)
    return path


def _write_object(config: Config, name: str, output: str) -> None:
    content = read_bytes(_template(config))
    with open(output, "wb") as stream:
        stream.write(content.replace(f"{_MARK}{_BLANK}".encode(), f"{_MARK}{name}".encode()))


def _record(config: Config, call: Call, output: str) -> str:
    """Keep the call that makes `output`, and return its name. Response files may be gone later."""
    name, dropped = os.urandom(8).hex(), {NESTED, SLICE_VARIABLE, *FLAG_VARIABLES}
    options = [*(option for option in call.options if option.name != "-o"), Option("-o", output)]
    record = {
        "command": [*call.shim, *spelled(options)],
        "folder": os.getcwd(),
        "env": {name: value for name, value in os.environ.items() if name not in dropped},
        "inputs": list(_inputs(call.options)),
        "output": os.path.abspath(output),
    }
    os.makedirs(_folder(config), exist_ok=True)
    with open(f"{_folder(config)}/{name}", "w") as stream:
        json.dump(record, stream)
    return name


def _inputs(options: Sequence[Option]) -> Iterator[str]:
    """The objects and libraries that a link may read."""
    text = " ".join(spelled(options))
    folders = re.findall(r"(?<![^\s,])-L[ =,]?([^\s,]+)", text)
    libraries = re.findall(r"(?<![^\s,])-l[ =]?([^\s,]+)", text)
    paths = [part for word in spelled(options) for part in word.split(",")]
    paths += [
        f"{at}/lib{name}.{end}" for at in folders for name in libraries for end in ("so", "a")
    ]
    output = dict(options).get("-o")
    for path in dict.fromkeys(paths):
        if _LIBRARY.fullmatch(path) and path != output and os.path.isfile(path):
            yield os.path.abspath(path)


def _marks_in(config: Config, path: str) -> list[str]:
    """A file that is older than the first placeholder, as torch's libraries are, is not read."""
    template = f"{_folder(config)}/template.o"
    if not os.path.exists(template) or os.stat(path).st_ctime < os.stat(template).st_mtime:
        return []
    return list(map(bytes.decode, re.findall(_MARK.encode() + rb"(\w{16})", read_bytes(path))))


def leave_out(config: Config, call: Call, command: Command) -> None:
    _write_object(config, _record(config, call, command.output), command.output)
    write_depfile(command, [command.source])
    note(config.work, unit=config.unit, left_out=os.path.abspath(command.source))


def link(
    config: Config, asked: Call, call: Call, run: Callable[[Call], tuple[int, str]]
) -> tuple[int, str]:
    """Run `call`, or else stand in for it. It is `asked`, or the last part of that."""
    given, kind = dict(call.options), kind_of(call.options)
    if "-lib" in given or not any(_marks_in(config, path) for path in _inputs(call.options)):
        return run(call)
    output = given.get("-o") or "a.out"
    if kind == "program":
        real = os.path.abspath(f"{output}.manyforge")
        make = shlex.join([*call.shim, MAKE_REAL, _record(config, asked, real)])
        with open(output, "w") as script:
            script.write(f'#!/bin/sh\n{make} </dev/null >&2 && exec {shlex.quote(real)} "$@"\n')
        os.chmod(output, 0o755)
        return 0, ""
    name = _record(config, asked, output)
    if kind == "object":
        _write_object(config, name, output)
        return 0, ""
    # A real link of nothing, since CMake edits the library's search path when it installs it.
    _write_object(config, name, only := f"{_folder(config)}/{name}.o")
    inputs = {*linked_in(call.options), *sources_in(call.options)}
    flags = [option for option in call.options if option.name or option.value not in inputs]
    return run(call.with_options([Option("", only), *flags]))


def make_real(config: Config, name: str) -> str:
    """Make what a placeholder stands for, and return its path. Raises `CalledProcessError`."""
    path = f"{_folder(config)}/{name}"
    record = json.loads(read_bytes(path))
    output: str = record["output"]
    with locks.holding(f"{path}.lock"):
        if not os.path.exists(f"{path}.done"):
            with ThreadPoolExecutor(config.slots) as pool:
                list(pool.map(lambda file: _make_input_real(config, file), record["inputs"]))
            os.makedirs(os.path.dirname(output), exist_ok=True)
            subprocess.run(record["command"], cwd=record["folder"], env=record["env"], check=True)
            os.mkdir(f"{path}.done")
    return output


def _make_input_real(config: Config, path: str) -> None:
    made = [make_real(config, name) for name in _marks_in(config, path)]
    if made and path.endswith(".a"):
        with locks.holding(f"{_folder(config)}/archives.lock"):
            subprocess.run([f"{config.bin}/ar", "rs", path, *made], check=True)
    elif made and not os.path.samefile(made[0], path):  # the build has copied or moved it
        shutil.copyfile(made[0], path)
