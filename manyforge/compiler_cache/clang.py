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
from contextlib import suppress

from manyforge.compiler_cache import ctext, locks, store
from manyforge.compiler_cache.call_log import note, note_doing
from manyforge.compiler_cache.changes import Changes
from manyforge.compiler_cache.command import Command, CompileResult, NotUnderstood, spelled
from manyforge.compiler_cache.config import Config
from manyforge.compiler_cache.describe import refuse_secrets
from manyforge.compiler_cache.digests import (
    digest_bytes,
    digest_of,
    file_digest,
    program_digest,
    read_bytes,
)
from manyforge.compiler_cache.inputs import Inputs, Uncacheable
from manyforge.compiler_cache.links import Links
from manyforge.compiler_cache.recipe import (
    FORMAT,
    Compiler,
    dry_run,
    shell_words,
    stable_env,
    stable_options,
    watch_inputs,
)
from manyforge.compiler_cache.store import Damaged, ObjectEntry

# These name what an earlier step makes of the same source, or where a step writes.
_PRODUCTS = (
    *("-o", "-fcuda-include-gpubinary", "-dependency-filter"),
    *("-include-internal-header", "-include-internal-footer", "-include-footer"),
)
_ACTIONS = re.compile(r"-emit-(obj|llvm.*)|-S|-fsycl-int-(header|footer)=.*")
_OTHER_FILES = re.compile(
    r"-(include-pch|fmodule|ftime-trace|split-dwarf|coverage-|opt-record|stack-usage|serialize-).*"
)
_ASSEMBLER_READS = re.compile(rb'incbin|\.include\s*\\"')
_FOLDER = re.compile(r"-f(debug|coverage)-compilation-dir=.*")
_NO_INPUTS = Inputs({}, [], {}, [], [], [], "", [], {})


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
        original = self._links.original
        return result._replace(
            stdout=original(result.stdout),
            stderr=original(result.stderr),
            files=list(map(original, result.files)),
        )

    def _result(self) -> CompileResult:
        config = self._config
        changes = watch_inputs(self._source, self._command.options)
        key, files = self._key_and_files()
        note_doing(config.work, "waiting for another job's compile")
        with locks.holding(f"{config.cache}/making/{digest_of(key, config.namespace)}"):
            hit = self._find(key)
            if hit and not config.verify_sharing:
                return hit._replace(files=files)
            result = self._compile()._replace(files=files)
            if result.status:
                self._note("failed")
            elif not hit:
                self._keep(key, result, changes)
            elif hit.content != result.content:
                note(config.work, mismatch=self._command.source)
            return result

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
        read = (chain[-1] for run in runs for chain, _ in ctext.stretches(run.stdout))
        files = [one for one in dict.fromkeys([self._source, *read]) if os.path.isfile(one)]
        named = {part for word in words for part in re.split("[=,]", word)} - {self._source}
        key = digest_of(
            FORMAT,
            lines[0],  # the compiler's version
            self._lasting(words),
            [program_digest(one, config.cache) for one in sorted(named) if os.path.isfile(one)],
            [digest_bytes(run.stdout) for run in runs],
            list(map(file_digest, files)),  # columns and macros get into debug information
            None if config.share_objects else config.interpreter,
        )
        return key, files

    def _lasting(self, words: Sequence[str]) -> str:
        """Less what differs from call to call and leaves the object as it is."""
        has_debug = any(word.startswith("-debug-info-kind") for word in words)
        text = "\n".join(word for word in words if has_debug or not _FOLDER.fullmatch(word))
        text = re.sub(r"-source-date-epoch\n\d+|-fsycl-unique-prefix=\w+", "", text)
        return re.sub(rf"(?<={re.escape(self._scratch)}/)[^\n,]*", "", text)

    def _find(self, key: str) -> CompileResult | None:
        config = self._config
        for name, _ in store.candidates(config.cache, key):
            with suppress(Damaged, OSError):
                entry = store.read_entry(config.cache, name)
                if config.namespace in ("", entry.namespace):
                    content = store.read_content(config.cache, entry)
                    is_own = entry.interpreter == config.interpreter
                    self._note("cached" if is_own else "shared", entry=name)
                    return CompileResult(0, entry.stdout, entry.stderr, content)
        return None

    def _compile(self) -> CompileResult:
        with locks.slots(self._config):
            started = time.monotonic()
            done = self._compiler.run(self._arguments)
        return CompileResult(
            done.returncode,
            os.fsdecode(done.stdout),
            os.fsdecode(done.stderr),
            b"" if done.returncode else read_bytes(self._output),
            seconds=round(time.monotonic() - started, 1),
        )

    def _keep(self, key: str, result: CompileResult, changes: Changes) -> None:
        config = self._config
        entry = ObjectEntry(
            key=key,
            namespace=config.namespace,
            interpreter=config.interpreter,
            content_digest=digest_bytes(result.content),
            stdout=result.stdout,
            stderr=result.stderr,
            inputs=_NO_INPUTS,
            independence=None,
            python_dependence="",
        )
        try:
            if changes.affect(result.files):
                raise Uncacheable
            if config.secrets:
                texts = list(map(read_bytes, result.files))
                refuse_secrets(config, [*self._arguments, json.dumps(entry)], result.content, texts)
            store.write_entry(config.cache, entry, result.content)
        except (Uncacheable, OSError):
            self._note("passed through")
        else:
            reason = "a rebuild was asked for" if config.namespace else "not in the cache"
            self._note("compiled", reason=reason, entry=entry.name, seconds=result.seconds)

    def _note(self, outcome: str, **facts: object) -> None:
        note(self._config.work, outcome=outcome, source=self._command.source, probe=False, **facts)
