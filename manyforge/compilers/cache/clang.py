"""Compiles by the forms of clang that AMD and Intel ship.

The key holds the preprocessed text of every pass. That is quick beside the compile, and
leaves nothing about the search for headers to be known.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from functools import partial

from manyforge.compilers import locks
from manyforge.compilers.cache.changes import Changes
from manyforge.compilers.cache.describe import refuse_secrets
from manyforge.compilers.cache.digests import (
    digest_bytes,
    digest_of,
    file_digest,
    program_digest,
    read_bytes,
)
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.inputs import NO_INPUTS, Uncacheable
from manyforge.compilers.cache.links import Links
from manyforge.compilers.cache.recipe import (
    Compiler,
    dry_run,
    shell_words,
    stable_env,
    stable_options,
    watch_inputs,
)
from manyforge.compilers.cache.store import ObjectEntry
from manyforge.compilers.call_log import note
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import Command, CompileResult, NotUnderstood, spelled
from manyforge.compilers.memory import record_cost
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing import ctext

# These name what an earlier step makes of the same source, or where a step writes.
_PRODUCTS = (
    *("-o", "-fcuda-include-gpubinary", "-dependency-filter"),
    *("-include-internal-header", "-include-internal-footer", "-include-footer"),
)
_ACTIONS = pattern(r"-emit-(obj|llvm.*)|-S|-fsycl-int-(header|footer)=.*")
_OTHER_FILES = pattern(
    r"-(include-pch|fmodule|ftime-trace|split-dwarf|coverage-|opt-record|stack-usage|serialize-).*"
)
_ASSEMBLER_READS = pattern(rb'incbin|\.include\s*\\"')
_FOLDER = pattern(r"-f(debug|coverage)-compilation-dir=.*")


def _preprocessing(step: Sequence[str]) -> Iterator[str]:
    words = iter(step[1:])
    for word in words:
        if word in _PRODUCTS:
            next(words)
        elif not _ACTIONS.fullmatch(word):
            yield word
    yield "-E"


class ClangLookup:
    def __init__(self, config: Config, compiler: Compiler, command: Command) -> None:
        self._config, self._command = config, command
        self._links = links = Links(config)
        options = list(stable_options(config, command, links))
        self._source = links.stable(command.source)
        unit = digest_of(spelled(options), self._source, os.path.basename(command.output))[:20]
        self._scratch = f"{config.work}/units/{unit}"
        env = stable_env(config, compiler.env, links) | {"TMPDIR": self._scratch}
        self._compiler = compiler._replace(env=env)
        # SYCL's driver would choose this part of the kernels' names at random.
        is_sycl = any(name == "-fsycl" for name, _ in options)
        fixed = ["-Xclang", f"-fsycl-unique-prefix=uid{unit[:16]}"] if is_sycl else []
        self._output = f"{self._scratch}/out.o"
        self._arguments = [*spelled(options), *fixed, self._source, "-o", self._output]

    def answer(self) -> CompileResult:
        """The result, with paths as the build spelled them."""
        with locks.holding(f"{self._scratch}.lock"):
            os.makedirs(self._scratch, exist_ok=True)
            try:
                result = self._result()
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)
        return self._links.as_spelled(result)

    def _result(self) -> CompileResult:
        config = self._config
        changes = watch_inputs(self._source, self._command.options)
        key, files = self._key_and_files()
        entries = Entries(config, key)
        obtained = entries.get_or_make(
            lambda candidates: next(filter(None, map(entries.hit, candidates)), None),
            lambda: self._described(key, self._compile()._replace(files=files), changes),
        )
        self._note(obtained)
        result = obtained.result
        if obtained.is_hit and config.verify_sharing:
            result = self._compile()
            if not result.status and result.content != obtained.result.content:
                note(config.work, mismatch=self._command.source)
        return result._replace(files=files)

    def _key_and_files(self) -> tuple[str, list[str]]:
        config = self._config
        lines = dry_run(self._compiler, ["-###", *self._arguments])
        steps = [shell_words(line) for line in lines if line.startswith(' "')]
        words = [word for step in steps for word in step]
        passes = [step for step in steps if step[1:2] == ["-cc1"] and self._source in step[-1:]]
        if not passes or any(map(_OTHER_FILES.fullmatch, words)):
            raise NotUnderstood
        with locks.slots(config):
            runs = [
                Compiler(step[0], step[0], self._compiler.env).run(list(_preprocessing(step)))
                for step in passes
            ]
        if any(run.returncode or _ASSEMBLER_READS.search(run.stdout) for run in runs):
            raise NotUnderstood
        read = (file for run in runs for file in ctext.included_files(run.stdout))
        files = [path for path in dict.fromkeys([self._source, *read]) if os.path.isfile(path)]
        named = {part for word in words for part in re.split("[=,]", word)} - {self._source}
        key = digest_of(
            config.code,
            lines[0],  # the compiler's version
            self._lasting(words),
            [program_digest(path, config.cache) for path in sorted(named) if os.path.isfile(path)],
            [digest_bytes(run.stdout) for run in runs],
            list(map(file_digest, files)),  # columns and macros get into debug information
            None if config.share_objects else config.interpreter,
        )
        return key, files

    def _lasting(self, words: Sequence[str]) -> str:
        """Drop the arguments that differ from call to call without changing the object."""
        has_debug = any(word.startswith("-debug-info-kind") for word in words)
        text = "\n".join(word for word in words if has_debug or not _FOLDER.fullmatch(word))
        text = re.sub(r"-source-date-epoch\n\d+|-fsycl-unique-prefix=\w+", "", text)
        return re.sub(rf"(?<={re.escape(self._scratch)}/)[^\n,]*", "", text)

    def _compile(self) -> CompileResult:
        with locks.slots(self._config):
            started = time.monotonic()
            done = self._compiler.run(self._arguments)
        record_cost(self._config, time.monotonic() - started)
        return CompileResult(
            done.returncode,
            os.fsdecode(done.stdout),
            os.fsdecode(done.stderr),
            b"" if done.returncode else read_bytes(self._output),
            seconds=round(time.monotonic() - started, 1),
        )

    def _described(self, key: str, result: CompileResult, changes: Changes) -> Obtained:
        config = self._config
        if result.status or changes.affect(result.files):
            return Obtained(result)
        entry = ObjectEntry(
            key=key,
            namespace=config.namespace,
            interpreter=config.interpreter,
            content_digest=digest_bytes(result.content),
            stdout=result.stdout,
            stderr=result.stderr,
            inputs=NO_INPUTS,
        )
        try:
            if config.secrets:
                texts = list(map(read_bytes, result.files))
                refuse_secrets(config, [*self._arguments, json.dumps(entry)], result.content, texts)
        except (Uncacheable, OSError):
            return Obtained(result)
        return Obtained(result, entry)

    def _note(self, obtained: Obtained) -> None:
        config, entry, result = self._config, obtained.entry, obtained.result
        tell = partial(note, config.work, source=self._command.source, probe=False)
        if entry is None:
            tell(outcome="failed" if result.status else "passed through")
        elif obtained.is_hit:
            is_own = entry.interpreter == config.interpreter
            tell(outcome="cached" if is_own else "shared", entry=entry.name)
        else:
            reason = "a rebuild was asked for" if config.namespace else "not in the cache"
            tell(outcome="compiled", reason=reason, entry=entry.name, seconds=result.seconds)
