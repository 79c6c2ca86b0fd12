"""Answer one compile: from the cache, from another job's work, or by compiling."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress

from manyforge.compiler_cache import locks, store
from manyforge.compiler_cache.call_log import COMPILING, note, note_doing, note_intervention
from manyforge.compiler_cache.command import Command, CompileResult, NotUnderstood
from manyforge.compiler_cache.compile import compile_object, scratch_folder
from manyforge.compiler_cache.config import Config
from manyforge.compiler_cache.depfile import write_depfile
from manyforge.compiler_cache.describe import describe
from manyforge.compiler_cache.digests import digest_bytes, digest_of, file_digest, read_bytes
from manyforge.compiler_cache.inputs import Uncacheable
from manyforge.compiler_cache.links import Links
from manyforge.compiler_cache.precompiled import compile_on_header
from manyforge.compiler_cache.recipe import Compiler, make_recipe
from manyforge.compiler_cache.search import Search

_OF_ALL_OPERATORS = "/ATen/ops/zeros_like_native.h"
_MODULE_MARKS = (b"PYBIND11_MODULE", b"NB_MODULE", b"PyMODINIT_FUNC", b"PyInit_")


class Lookup:
    def __init__(self, config: Config, compiler: Compiler, command: Command) -> None:
        self._config = config
        self._compiler = compiler
        self._command = command
        self._links = Links(config)
        self._recipe = make_recipe(config, compiler, command, self._links)
        self._search = Search(config, self._recipe)

    def answer(
        self, while_waiting: Callable[[], bool], before_compiling: Callable[[], None]
    ) -> CompileResult:
        """The result, with paths as the build spelled them."""
        result = self._result(while_waiting, before_compiling)
        original = self._links.original
        return result._replace(
            stdout=original(result.stdout),
            stderr=original(result.stderr),
            files=[original(path) for path in result.files] if self._command.depfile else (),
        )

    def prepare(self) -> None:
        """Compile into the cache, unless that is done or being done."""
        if self._search.find() or locks.try_lock(self._compile_lock(alone=False)) is None:
            return
        if not self._search.has_news():
            self._compile(for_build=False)

    def _result(
        self, while_waiting: Callable[[], bool], before_compiling: Callable[[], None]
    ) -> CompileResult:
        disappointed = False
        while (hit := self._search.find()) is None:
            note_doing(self._config.work, "waiting for another job's compile")
            with locks.holding(self._compile_lock(alone=disappointed), while_waiting):
                note_doing(self._config.work, COMPILING)
                if not self._search.has_news():
                    before_compiling()
                    result = self._compile()
                    return self._verified(result) if result.shortcut else result
            disappointed = True
        if made := self._claim_own_guess(hit.entry.name):
            self._note("compiled", **made)
            note_intervention(self._config.work, "compiling-ahead", self._command.source)
            return self._verified(hit.result) if made["shortcut"] else hit.result
        outcome = "cached" if hit.entry.interpreter == self._config.interpreter else "shared"
        self._note(outcome, entry=hit.entry.name, proof=hit.proof)
        return self._verified(hit.result)

    def _compile_lock(self, *, alone: bool) -> str:
        """Jobs wait for each other only where they can hope to get the same object."""
        config = self._config
        source = read_bytes(self._command.source)
        own = (
            alone or self._search.depends_on_python or any(mark in source for mark in _MODULE_MARKS)
        )
        packages = os.listdir(config.site_packages) if os.path.isdir(config.site_packages) else ()
        name = digest_of(
            self._recipe.key,
            config.namespace,
            digest_bytes(source),
            config.interpreter if own else None,
            [one for one in packages if one.startswith("torch-")],
        )
        return f"{config.cache}/making/{name}"

    def _why_new(self) -> str:
        """Whether this source was compiled before under another key."""
        config = self._config
        if config.namespace:
            return "a rebuild was asked for"
        name = digest_of(self._recipe.source, file_digest(self._command.source))
        marker = f"{config.cache}/sources/{name}"
        known = os.path.exists(marker)
        with suppress(OSError):
            os.makedirs(os.path.dirname(marker), exist_ok=True)
            os.close(os.open(marker, os.O_CREAT | os.O_WRONLY))
        return "other flags or another compiler" if known else "not in the cache"

    def _note(self, outcome: str, **facts: object) -> None:
        command = self._command
        note(
            self._config.work, outcome=outcome, source=command.source, probe=command.probe, **facts
        )

    def _compile(self, *, for_build: bool = True) -> CompileResult:
        config, recipe = self._config, self._recipe
        reason = self._search.reason or self._why_new()
        with scratch_folder(recipe):
            changes = recipe.watch()
            result = compile_on_header(config, self._compiler, self._command, recipe)
            result = result or compile_object(config, self._command, recipe)
            if result.status:
                if for_build:
                    self._note("failed")
                return result
            try:
                entry = describe(config, recipe, result, changes=changes)
                made = {"reason": reason, "entry": entry.name, "seconds": result.seconds}
                made["all_of_torch"] = any(one.endswith(_OF_ALL_OPERATORS) for one in result.files)
                made["shortcut"] = result.shortcut
                if not for_build:
                    with open(self._guess_record(entry.name), "w") as stream:
                        json.dump(made, stream)
                store.write_entry(config.cache, entry, result.content)
            except (Uncacheable, NotUnderstood, OSError):
                if for_build:
                    self._note("passed through")
                return result
        if for_build:
            self._note("compiled", **made)
        return result._replace(files=list(entry.inputs.files))

    def _guess_record(self, entry: str) -> str:
        return f"{self._config.work}/guess-{digest_of(entry)}"

    def _claim_own_guess(self, entry: str) -> dict[str, object] | None:
        """What was compiled ahead counts as compiled once the build asks for it, and only then."""
        with suppress(FileNotFoundError), open(self._guess_record(entry), "rb") as stream:
            os.unlink(stream.name)
            return dict(json.load(stream))
        return None

    def _verified(self, result: CompileResult) -> CompileResult:
        if self._command.probe or not self._config.verify_sharing:
            return result
        with scratch_folder(self._recipe):
            fresh = compile_object(self._config, self._command, self._recipe, plainly=True)
        if not fresh.status and fresh.content != result.content:
            note(self._config.work, mismatch=self._command.source)
        return fresh


def deliver(command: Command, result: CompileResult) -> None:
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
