"""Find a stored object that a compile would give again."""

import os
from collections.abc import Iterable
from contextlib import suppress

from manyforge.compilers.cache import store
from manyforge.compilers.cache.describe import (
    describe,
    files_in,
    origins_for,
    preprocess,
)
from manyforge.compilers.cache.disk import Disk
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.inputs import Difference, Uncacheable, compare
from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.cache.store import ObjectEntry
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import CompileResult
from manyforge.compilers.driver.compile import scratch_folder
from manyforge.compilers.sharing.independence import (
    DependsOnPython,
    macro_in_reach,
    meets_new_declarations,
    outline_of_python,
)


class Search:
    def __init__(self, config: Config, recipe: Recipe, entries: Entries) -> None:
        self._config = config
        self._recipe = recipe
        self._entries = entries
        self.reason = ""  # why nothing was found
        self.depends_on_python = False  # another interpreter's object of this source will not do

    def find(self, candidates: Iterable[ObjectEntry]) -> Obtained | None:
        disk = Disk(self._config.python_include)
        of_other_interpreters = []
        for entry in candidates:
            difference = compare(entry.inputs, disk)
            if difference == Difference():
                if hit := self._entries.hit(entry):
                    return hit
            elif difference.reason:
                self.reason = self.reason or difference.reason
            else:
                of_other_interpreters.append((entry, difference))
        for entry, difference in of_other_interpreters:
            try:
                if hit := self._shared(entry, difference):
                    return hit
            except DependsOnPython as why:
                self.reason, self.depends_on_python = str(why), True
        return None

    def _shared(self, entry: ObjectEntry, difference: Difference) -> Obtained | None:
        """Raises `DependsOnPython`."""
        config, recipe, independence = self._config, self._recipe, entry.independence
        if difference.shadowing or not entry.inputs.python_files:
            raise DependsOnPython("it looks for a header that not every Python has")
        is_same_kind = entry.interpreter.endswith("t") == config.interpreter.endswith("t")
        if independence is None or not is_same_kind:
            raise DependsOnPython(
                entry.python_dependence or "it was built for another kind of Python"
            )
        if (hit := self._entries.hit(entry)) is None:
            return None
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
                return self._shared_by_text(entry, hit.result, doubt)
        pythons = set(entry.inputs.python_files)
        files = [file for file in hit.result.files if file not in pythons or os.path.exists(file)]
        result = hit.result._replace(files=files)
        return hit._replace(result=result, shared_because="no macro that differs is in reach")

    def _shared_by_text(self, entry: ObjectEntry, result: CompileResult, doubt: str) -> Obtained:
        """`doubt` is a macro or header that may differ, so the preprocessed texts are compared."""
        config, recipe = self._config, self._recipe
        changes = recipe.watch()
        passes = preprocess(config, recipe)
        result = result._replace(files=files_in(recipe, passes))
        try:
            ours = describe(config, recipe, result, changes=changes, passes=passes)
        except (Uncacheable, OSError):
            raise DependsOnPython("it cannot be cached") from None
        if not (
            ours.independence
            and entry.independence
            and ours.independence.text == entry.independence.text
        ):
            raise DependsOnPython(ours.python_dependence or "its text depends on Python's version")
        # The next build under this interpreter then needs no comparison.
        ours = ours._replace(interpreter=entry.interpreter)
        with suppress(OSError):
            store.write_entry(config.cache, ours, result.content)
        result = result._replace(files=list(ours.inputs.files))
        return Obtained(result, ours, True, f"the same text, although {doubt} is in reach")
