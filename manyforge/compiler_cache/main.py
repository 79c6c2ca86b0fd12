"""The program that runs in a compiler's place."""

import os
import re
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from manyforge.compiler_cache import locks
from manyforge.compiler_cache.call_log import note
from manyforge.compiler_cache.command import (
    ANY_SOURCE_SUFFIXES,
    FLAG_VARIABLES,
    Command,
    NotUnderstood,
    is_probe,
    read_command,
    read_options,
    spelled,
)
from manyforge.compiler_cache.config import NESTED, Config, read_config

_NATIVE = re.compile(r"-m(?:arch|cpu)=native")
# How GCC and nvcc say that one of their programs got SIGKILL.
_KILLED = re.compile(
    r"Killed signal terminated|error: Killed \(program|^Killed$|died due to signal 9\b", re.M
)
_ONLY_PREPROCESSES = {"-E", "-M", "-MM", "--preprocess", "--dryrun", "-dryrun", "-###"}


def main(work: str, family: str, real: str, called_as: str, *arguments: str) -> NoReturn:
    name = called_as if family == "nvcc" else real
    nested = NESTED in os.environ
    os.environ[NESTED] = "1"
    probe = is_probe(arguments)
    if nested:
        _become(real, name, arguments)
    words, command = list(arguments), None
    with suppress(NotUnderstood, OSError):
        options = read_options(family, arguments, os.environ)
        words = spelled(options)
        command = read_command(family, options, probe)
    sources = [word for word in words if word.endswith(ANY_SOURCE_SUFFIXES)]
    if not (command or sources) or not _ONLY_PREPROCESSES.isdisjoint(words):
        _become(real, name, arguments)

    config = read_config(work)
    flags = [*words, *(os.environ.get(one, "") for one in FLAG_VARIABLES if family == "nvcc")]
    if not probe and (native := _NATIVE.findall(" ".join(flags))):
        note(work, native=native)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    outcome = _from_cache(config, real, name, command) if command else None
    if outcome is None:
        note(work, outcome="passed through", source=(sources or [""])[0], probe=probe)
        outcome = _pass_through(config, real, [name, *arguments], words)
    status, messages = outcome
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL) or (status and _KILLED.search(messages)):
        note(work, killed=True)
    os._exit(status if status >= 0 else 128 - status)


def _become(real: str, name: str, arguments: Sequence[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    os.execv(real, [name, *arguments])


def _from_cache(config: Config, real: str, name: str, command: Command) -> tuple[int, str] | None:
    # Imported late: links and version queries need none of this.
    from manyforge.compiler_cache.lookup import Lookup, deliver
    from manyforge.compiler_cache.recipe import Compiler
    from manyforge.compiler_cache.speculate import Speculator

    compiler = Compiler(real, name, dict(os.environ))
    try:
        result = Lookup(config, compiler, command).answer(
            Speculator(config, compiler, command).step
        )
        deliver(command, result)
    except NotUnderstood:
        return None
    except Exception as error:  # no fault of the cache may fail a build
        print(f"manyforge: compiling without the cache, after {error!r}", file=sys.stderr)
        return None
    return result.status, result.stderr


def _pass_through(
    config: Config, real: str, argv: Sequence[str], words: Sequence[str]
) -> tuple[int, str]:
    import subprocess

    asked = re.findall(r"(?:^| )(?:-t|--threads)[ =]?(\d+)(?= |$)", " ".join(words))
    wanted = (int(asked[-1]) or config.slots) if asked else 1
    with locks.slots(config, wanted):
        done = subprocess.run(argv, executable=real, stderr=subprocess.PIPE, close_fds=False)
    sys.stderr.buffer.write(done.stderr)
    sys.stderr.flush()
    return done.returncode, os.fsdecode(done.stderr)
