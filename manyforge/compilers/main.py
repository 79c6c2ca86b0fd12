"""The program that runs in a compiler's place."""

import os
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
from manyforge.compilers.driver.products import looks_like_probe, note_product
from manyforge.compilers.driver.relative_folders import as_without_ninja
from manyforge.compilers.memory import alone_if_killed, was_killed
from manyforge.compilers.slicing import MAKE_REAL
from manyforge.compilers.slicing.shares import is_ours, unit_name

_ONLY_PREPROCESSES = {"-E", "-M", "-MM", "--preprocess", "-dryrun", "-###"}


def main(work: str, family: str, real: str, called_as: str, *arguments: str) -> NoReturn:
    name = real if family == "gcc" else called_as
    if arguments[:1] == (MAKE_REAL,):
        from manyforge.compilers.slicing.placeholders import make_real

        make_real(read_config(work), arguments[1])
        os._exit(0)
    if NESTED in os.environ:
        _become(real, name, arguments)
    os.environ[NESTED] = "1"
    config = read_config(work)
    call = _read_call(family, real, name, arguments)
    has_inputs = any(option.name in ("", "-") for option in call.options)
    options = as_without_ninja(config, call.options)
    if family == "nvcc" and has_inputs:
        options = for_the_job(config, options, call.probe)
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
    config = config._replace(unit=_unit_of(config, call, command))
    if command and not is_ours(config, command):
        from manyforge.compilers.slicing.placeholders import leave_out

        leave_out(config, call, command)
        os._exit(0)
    if command and config.unit:
        note(work, unit=config.unit, begun=os.path.abspath(command.source))
    outcome = _from_cache(config, call, command) if command else None
    if outcome is None:
        from manyforge.compilers.driver import uncached

        outcome = uncached.run(config, call, may_split=command is None)
    status, messages = outcome
    if command and config.unit:
        note(work, unit=config.unit, ended=status)
    if was_killed(status, messages):
        note(work, killed=True)
    if status and PRETENDED_PROPERTIES in messages:
        note(work, asked_for_gpu=True)
    os._exit(status if status >= 0 else 128 - status)


def _unit_of(config: Config, call: Call, command: Command | None) -> str:
    """Links and probes have none: they are neither counted nor measured."""
    sources = [command.source] if command else sources_in(call.options)
    output = command.output if command else dict(call.options).get("-o") or ""
    if not sources or call.probe or looks_like_probe(*map(os.path.abspath, (sources[0], output))):
        return ""
    return unit_name(config, sources[0], output)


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
    from manyforge.compilers.cache.memos import keep_memos, use_memos
    from manyforge.compilers.cache.recipe import Compiler

    use_memos(config)
    compiler = Compiler(call.real, call.name, dict(os.environ))
    try:
        result = alone_if_killed(
            config,
            lambda config: answer(config, compiler, command),
            lambda result: (result.status, result.stderr),
        )
        deliver(command, result)
    except NotUnderstood:
        return None
    except Exception as error:  # no fault of the cache may fail a build
        print(f"manyforge: compiling without the cache, after {error!r}", file=sys.stderr)
        return None
    keep_memos()
    note_product(config.work, call, result.status, result.stderr)
    return result.status, result.stderr
