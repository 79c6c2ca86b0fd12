"""The program that runs in a compiler's place."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from manyforge.compilers.call_log import note
from manyforge.compilers.config import NESTED, PRETENDED_PROPERTIES, Config, read_config
from manyforge.compilers.driver.command import (
    Call,
    Command,
    NotUnderstood,
    is_probe,
    linked_in,
    read_command,
    read_options,
    sources_in,
    unexpanded_options,
)
from manyforge.compilers.driver.gpu_flags import for_the_job
from manyforge.compilers.driver.products import note_product

# How GCC and nvcc say that one of their programs got SIGKILL.
_KILLED = re.compile(
    r"Killed signal terminated|error: Killed \(program|^Killed$|died due to signal 9\b", re.M
)
_ONLY_PREPROCESSES = {"-E", "-M", "-MM", "--preprocess", "-dryrun", "-###"}


def main(work: str, family: str, real: str, called_as: str, *arguments: str) -> NoReturn:
    name = real if family == "gcc" else called_as
    if NESTED in os.environ:
        _become(real, name, arguments)
    os.environ[NESTED] = "1"
    config = read_config(work)
    call = _read_call(family, real, name, arguments)
    has_inputs = any(option.name in ("", "-") for option in call.options)
    if family == "nvcc" and has_inputs:
        options = for_the_job(config, call.options, call.probe)
        call = call if options == call.options else call.with_options(options)
    command = None
    with suppress(NotUnderstood, OSError):
        command = read_command(family, call.options, call.probe) if call.expanded else None
    makes_code = command or sources_in(call.options) or linked_in(call.options)
    has_work = has_inputs if family == "nvcc" else makes_code
    if family == "clang" and call.probe:
        has_work = False
    if not has_work or _ONLY_PREPROCESSES & dict(call.options).keys():
        _become(real, name, call.arguments)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome = _from_cache(config, call, command) if command else None
    if outcome is None:
        from manyforge.compilers.driver import uncached

        outcome = uncached.run(config, call, may_split=command is None)
    status, messages = outcome
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL) or (status and _KILLED.search(messages)):
        note(work, killed=True)
    if status and PRETENDED_PROPERTIES in messages:
        note(work, asked_for_gpu=True)
    os._exit(status if status >= 0 else 128 - status)


def _read_call(family: str, real: str, name: str, arguments: Sequence[str]) -> Call:
    try:
        options, expanded = read_options(family, arguments, os.environ), True
    except (NotUnderstood, OSError):
        options, expanded = unexpanded_options(family, arguments), False
    shim = sys.orig_argv[: len(sys.orig_argv) - len(arguments)]
    return Call(family, real, name, shim, list(arguments), options, expanded, is_probe(arguments))


def _become(real: str, name: str, arguments: Sequence[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execv(real, [name, *arguments])


def _from_cache(config: Config, call: Call, command: Command) -> tuple[int, str] | None:
    # Imported late: links and version queries need none of this.
    from manyforge.compilers.answer import answer, deliver
    from manyforge.compilers.cache.recipe import Compiler

    compiler = Compiler(call.real, call.name, dict(os.environ))
    try:
        result = answer(config, compiler, command)
        deliver(command, result)
    except NotUnderstood:
        return None
    except Exception as error:  # no fault of the cache may fail a build
        print(f"manyforge: compiling without the cache, after {error!r}", file=sys.stderr)
        return None
    note_product(config.work, call, result.status, result.stderr)
    return result.status, result.stderr
