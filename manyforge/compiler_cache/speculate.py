"""Use an idle core while a build that compiles one file at a time waits for another job.

The guess is that the next files in the source's folder will be compiled with the same flags.
A wrong guess costs only idle time, since it just adds an entry that nobody asks for.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from manyforge.compiler_cache import locks
from manyforge.compiler_cache.command import Command
from manyforge.compiler_cache.config import SPECULATORS_FOLDER, Config
from manyforge.compiler_cache.lookup import Lookup
from manyforge.compiler_cache.recipe import Compiler


def likely_next(command: Command) -> Iterator[Command]:
    folder, name = os.path.split(command.source)
    stem, suffix = os.path.splitext(name)
    # Builds that ask for a dependency file are run by ninja or make, which fill the cores.
    if command.depfile or command.probe or os.path.basename(command.output) != f"{stem}.o":
        return
    for other in sorted(os.listdir(folder or ".")):
        if other > name and other.endswith(suffix):
            output = other.removesuffix(suffix) + ".o"
            yield command._replace(source=os.path.join(folder, other), output=output, threads=1)


class Speculator:
    def __init__(self, config: Config, compiler: Compiler, command: Command) -> None:
        self._config = config
        self._compiler = compiler
        self._guesses = likely_next(command)
        self._next: Command | None = None
        self._child = 0

    def step(self) -> bool:
        """Start on the next guess if the last is done and a slot is idle. False: none is left."""
        if self._child and not os.waitpid(self._child, os.WNOHANG)[0]:
            return True
        self._child = 0
        self._next = self._next or next(self._guesses, None)
        if self._next is None:
            return False
        if locks.has_idle_slot(self._config):
            guess, self._next = self._next, None
            self._child = os.fork()
            if not self._child:
                with suppress(BaseException):
                    self._work_on(guess)
                os._exit(0)
        return True

    def _work_on(self, guess: Command) -> None:
        # The build must not wait for this process or its streams; removing the shims ends it.
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        os.closerange(3, 1024)
        locks.try_lock(f"{self._config.work}/{SPECULATORS_FOLDER}/{os.getpid()}")
        Lookup(self._config, self._compiler, guess).prepare()
