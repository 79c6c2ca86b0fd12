"""Answer one compile by GCC or nvcc: from the cache, from another job's work, or by compiling."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from manyforge.compilers.cache.digests import digest_bytes, digest_of, file_digest, read_bytes
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.links import Links
from manyforge.compilers.cache.recipe import Compiler, make_recipe
from manyforge.compilers.cache.search import Search
from manyforge.compilers.cache.store import entry_path
from manyforge.compilers.cache.texts import TextSearch
from manyforge.compilers.call_log import Note, Outcome, note, note_intervention
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import Command, CompileResult
from manyforge.compilers.driver.compile import compile_object, scratch_folder

_OF_ALL_OPERATORS = "/ATen/ops/zeros_like_native.h"
_MODULE_MARKS = (b"PYBIND11_MODULE", b"NB_MODULE", b"PyMODINIT_FUNC", b"PyInit_")


class Lookup:
    def __init__(self, config: Config, compiler: Compiler, command: Command) -> None:
        self._config = config
        self._compiler = compiler
        self._command = command
        self._links = Links(config)
        self._recipe = make_recipe(config, compiler, command, self._links)
        self._entries = Entries(config, self._recipe.key)
        self._search = Search(config, self._recipe, self._entries)
        self._until_stored = ExitStack()

    def answer(
        self, while_waiting: Callable[[], bool], before_compiling: Callable[[], None]
    ) -> CompileResult:
        """Return the result, with paths as the build spelled them."""
        with self._until_stored:
            obtained = self._entries.get_or_make(
                self._search.find,
                partial(self._compile, before_compiling),
                group=self._lock_group,
                while_waiting=while_waiting,
            )
        # The next edit may need them, so they are kept and shared as long as the object is.
        for name in obtained.result.passes:
            with suppress(OSError):
                os.utime(entry_path(self._config.cache, name))
                note(self._config.work, entry=name)
        facts = self._facts(obtained)
        note(self._config.work, **facts)
        was_plain = facts["outcome"] not in ("cached", "shared") and not facts.get("shortcut")
        result = obtained.result if was_plain else self._verified(obtained.result)
        return self._links.as_spelled(result)

    def compile_ahead(self) -> None:
        """Compile into the cache, unless that is done or being done."""

        def compile_and_record() -> Obtained:
            made = self._compile()
            if made.entry:
                facts = self._facts(made)
                with open(self._guess_record(made.entry.name), "w") as stream:
                    json.dump(facts, stream)
                note(self._config.work, entry=made.entry.name)
            return made

        self._entries.make_if_missing(
            self._search.find, compile_and_record, self._lock_group(False)
        )

    def _lock_group(self, has_waited: bool) -> object:
        """Jobs wait for each other only where they can hope to get the same object."""
        from manyforge.compilers.torch.includes import seems_free_of_torch  # a hit needs none

        config, source = self._config, read_bytes(self._command.source)
        is_module = any(mark in source for mark in _MODULE_MARKS)
        is_own = has_waited or self._search.depends_on_python or is_module
        packages = os.listdir(config.site_packages) if os.path.isdir(config.site_packages) else ()
        torch = [package for package in packages if package.startswith("torch-")]
        if not is_own and seems_free_of_torch(config, self._command):
            torch = []
        return digest_bytes(source), config.interpreter if is_own else None, torch

    def _compile(self, before_compiling: Callable[[], None] = lambda: None) -> Obtained:
        config, command, recipe = self._config, self._command, self._recipe
        before_compiling()
        with scratch_folder(recipe):
            by_text = TextSearch(config, recipe, self._until_stored)
            result = compile_object(config, command, recipe, by_text)
            return by_text.found or by_text.described(result)

    def _facts(self, obtained: Obtained) -> Note:
        """What the call log is told of this compile."""
        result, entry = obtained.result, obtained.entry
        facts: Note = {"source": self._command.source, "probe": self._command.probe}
        outcome: Outcome
        if entry is None:
            outcome = "failed" if result.status else "passed through"
        elif not obtained.is_hit:
            outcome = "compiled"
            facts["entry"], facts["reason"] = entry.name, self._why_compiled()
            facts["seconds"], facts["shortcut"] = result.seconds, result.shortcut
            facts["reused"], facts["pruned"] = list(result.reused), result.pruned
            facts["all_of_torch"] = any(file.endswith(_OF_ALL_OPERATORS) for file in result.files)
        elif ahead := self._claim_guess(entry.name):
            return ahead
        else:
            outcome = "cached" if entry.interpreter == self._config.interpreter else "shared"
            facts["entry"], facts["shared_because"] = entry.name, obtained.shared_because
            facts["shortcut"] = result.shortcut
        facts["outcome"] = outcome
        return facts

    def _why_compiled(self) -> str:
        config = self._config
        if self._entries.found_damage:
            return "the cache entry was damaged"
        if self._search.reason:
            return self._search.reason
        if config.namespace:
            return "a rebuild was asked for"
        # The marker shows whether this source was compiled before, under another key.
        name = digest_of(self._recipe.source, file_digest(self._command.source))
        marker = f"{config.cache}/sources/{name}"
        known = os.path.exists(marker)
        with suppress(OSError):
            os.makedirs(os.path.dirname(marker), exist_ok=True)
            os.close(os.open(marker, os.O_CREAT | os.O_WRONLY))
        return "other flags or another compiler" if known else "not in the cache"

    def _guess_record(self, entry: str) -> str:
        return f"{self._config.work}/guess-{digest_of(entry)}"

    def _claim_guess(self, entry: str) -> Note | None:
        """What was compiled ahead counts as compiled once the build asks for it, and only then."""
        with suppress(FileNotFoundError), open(self._guess_record(entry), "rb") as stream:
            os.unlink(stream.name)
            note_intervention(self._config.work, "compiling-ahead", self._command.source)
            facts: Note = json.load(stream)
            return facts
        return None

    def _verified(self, result: CompileResult) -> CompileResult:
        if self._command.probe or not self._config.verify_sharing:
            return result
        with scratch_folder(self._recipe):
            fresh = compile_object(self._config, self._command, self._recipe)
        if not fresh.status and fresh.content != result.content:
            note(self._config.work, mismatch=self._command.source)
        return fresh
