"""Find a stored object that a compile would give again."""

import os
from contextlib import suppress
from typing import NamedTuple

from manyforge.compiler_cache import store
from manyforge.compiler_cache.command import CompileResult
from manyforge.compiler_cache.compile import scratch_folder
from manyforge.compiler_cache.config import Config
from manyforge.compiler_cache.describe import (
    describe,
    files_in,
    origins_for,
    preprocess,
)
from manyforge.compiler_cache.disk import Disk
from manyforge.compiler_cache.independence import (
    DependsOnPython,
    macro_in_reach,
    meets_new_declarations,
    outline_of_python,
)
from manyforge.compiler_cache.inputs import Difference, Uncacheable, compare
from manyforge.compiler_cache.recipe import Recipe
from manyforge.compiler_cache.store import Damaged, ObjectEntry


class Hit(NamedTuple):
    entry: ObjectEntry
    result: CompileResult
    proof: str = ""  # why another interpreter's object will do


class Search:
    """Looks at each entry once, so it can be asked again after waiting for another job."""

    def __init__(self, config: Config, recipe: Recipe) -> None:
        self._config = config
        self._recipe = recipe
        self._seen: set[tuple[str, int]] = set()
        self.reason = ""  # why nothing was found
        self.depends_on_python = (
            False  # another interpreter's object of the same source will not do
        )

    def has_news(self) -> bool:
        return not self._seen.issuperset(store.candidates(self._config.cache, self._recipe.key))

    def find(self) -> Hit | None:
        config = self._config
        disk = Disk(config.python_include)
        others: list[tuple[ObjectEntry, Difference]] = []
        for candidate in store.candidates(config.cache, self._recipe.key):
            if candidate in self._seen:
                continue
            self._seen.add(candidate)
            try:
                entry = store.read_entry(config.cache, candidate[0])
                if config.namespace and entry.namespace != config.namespace:
                    continue
                difference = compare(entry.inputs, disk)
                if difference == Difference():
                    return self._hit(entry)
            except (Damaged, OSError):
                self._discard(candidate[0])
                continue
            if difference.reason:
                self.reason = self.reason or difference.reason
            else:
                others.append((entry, difference))
        return self._from_other_interpreters(others)

    def _discard(self, name: str) -> None:
        self.reason = "the cache entry was damaged"
        with suppress(OSError):
            os.unlink(store.entry_path(self._config.cache, name))

    def _hit(self, entry: ObjectEntry, proof: str = "") -> Hit:
        content = store.read_content(self._config.cache, entry)
        return Hit(
            entry,
            CompileResult(0, entry.stdout, entry.stderr, content, list(entry.inputs.files)),
            proof,
        )

    def _from_other_interpreters(self, others: list[tuple[ObjectEntry, Difference]]) -> Hit | None:
        for entry, difference in others:
            try:
                return self._shared(entry, difference)
            except DependsOnPython as why:
                self.reason, self.depends_on_python = str(why), True
            except (Damaged, OSError):
                self._discard(entry.name)
        return None

    def _shared(self, entry: ObjectEntry, difference: Difference) -> Hit:
        config, recipe, independence = self._config, self._recipe, entry.independence
        if difference.shadowing or not entry.inputs.python_files:
            raise DependsOnPython("it looks for a header that not every Python has")
        if independence is None or entry.interpreter.endswith("t") != config.interpreter.endswith(
            "t"
        ):
            raise DependsOnPython(
                entry.python_dependence or "it was built for another kind of Python"
            )
        with scratch_folder(recipe):
            origins = origins_for(config, recipe, {}, ())
            outline = independence.outline and outline_of_python(
                recipe, independence.headers, origins
            )
            if outline and meets_new_declarations(independence, outline):
                raise DependsOnPython("it uses a name that not every Python declares")
            doubt = min(difference.python_names.intersection(independence.named), default=None)
            doubt = doubt or (macro_in_reach(independence, outline) if outline else "Python.h")
            if doubt:
                return self._shared_by_text(entry, doubt)
        hit = self._hit(entry, "no macro that differs is in reach")
        pythons = set(entry.inputs.python_files)
        files = [one for one in hit.result.files if one not in pythons or os.path.exists(one)]
        return hit._replace(result=hit.result._replace(files=files))

    def _shared_by_text(self, entry: ObjectEntry, doubt: str) -> Hit:
        config, recipe = self._config, self._recipe
        changes = recipe.watch()
        passes = preprocess(config, recipe)
        result = self._hit(entry).result._replace(files=files_in(recipe, passes))
        try:
            ours = describe(config, recipe, result, changes=changes, passes=passes)
        except Uncacheable:
            raise DependsOnPython("it cannot be cached") from None
        if not (
            ours.independence
            and entry.independence
            and ours.independence.text == entry.independence.text
        ):
            raise DependsOnPython(ours.python_dependence or "its text depends on Python's version")
        # The next build under this interpreter then needs no proof.
        ours = ours._replace(interpreter=entry.interpreter)
        with suppress(OSError):
            store.write_entry(config.cache, ours, result.content)
        result = result._replace(files=list(ours.inputs.files))
        return Hit(ours, result, f"the same text, although {doubt} is in reach")
