"""Choose how one compile is answered, and hand its result to the build."""

import os
import sys
from contextlib import suppress

from manyforge.compilers.cache.lookup import Lookup
from manyforge.compilers.cache.recipe import Compiler
from manyforge.compilers.cache.speculate import Speculator
from manyforge.compilers.call_log import note
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import Command, CompileResult, Option
from manyforge.compilers.driver.depfile import write_depfile
from manyforge.compilers.driver.ways import is_cut_off


def answer(config: Config, compiler: Compiler, command: Command) -> CompileResult:
    if command.family == "clang":
        from manyforge.compilers.cache.clang import ClangLookup

        return ClangLookup(config, compiler, command).answer()
    result = _as_given(config, compiler, command)
    added: set[str] = set()
    while result.status and _may_lack_includes(config, command):
        from manyforge.compilers.driver.lost_includes import lost_includes

        if not (more := lost_includes(result.stderr) - added):
            break
        added |= more
        options = (*command.options, *(Option("-include", name) for name in sorted(added)))
        result = _as_given(config, compiler, command._replace(options=options))
    if added and not result.status:
        note(config.work, lacked=sorted(added), file=command.source)
    return result


def _may_lack_includes(config: Config, command: Command) -> bool:
    """A probe has no unit, and must get the true answer."""
    return bool(config.unit) and not command.source.endswith(".c")


def _as_given(config: Config, compiler: Compiler, command: Command) -> CompileResult:
    ahead = Speculator(config, compiler, command)
    if config.lean_headers and (lean := _with_lean_headers(config, compiler, command, ahead)):
        result, compiled = lean
    else:
        lookup, compiled = Lookup(config, compiler, command), command
        result = lookup.answer(ahead.step, ahead.go_on_beside)
    if config.verify_sharing and not result.status:
        from manyforge.compilers.torch.comparing import first_difference

        if function := first_difference(config, compiler, command, compiled):
            note(config.work, changed_meaning=f"{command.source} ({function})")
    return result


def _with_lean_headers(
    config: Config, compiler: Compiler, command: Command, ahead: Speculator
) -> tuple[CompileResult, Command] | None:
    from manyforge.compilers.torch.lean import lean_form

    if (lean := lean_form(config, command)) is None:
        return None
    if not os.path.exists(lean.failure_mark):
        result = Lookup(config, compiler, lean.command).answer(ahead.step, ahead.go_on_beside)
        if not result.status:
            note(config.work, lean=command.source)
        if not result.status or is_cut_off(result):
            return result, lean.command
        with suppress(OSError):
            os.makedirs(os.path.dirname(lean.failure_mark), exist_ok=True)
            os.close(os.open(lean.failure_mark, os.O_CREAT | os.O_WRONLY))
    note(config.work, as_written=command.source)
    return None


def deliver(command: Command, result: CompileResult) -> None:
    """Leave the messages, the object and the dependency file as the compiler would have."""
    for stream, text in ((sys.stdout, result.stdout), (sys.stderr, result.stderr)):
        stream.buffer.write(os.fsencode(text))
        stream.flush()
    with suppress(FileNotFoundError):
        os.unlink(command.output)
    if not result.status:
        mode = 0o777 if command.probe else 0o666
        with open(os.open(command.output, os.O_WRONLY | os.O_CREAT, mode), "wb") as output:
            output.write(result.content)
        write_depfile(command, result.files)
