"""The kernels of a file that also holds the binding, compiled once for all interpreters."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from manyforge.compilers.cache.changes import Changes
from manyforge.compilers.cache.describe import describe, files_in, origins_for
from manyforge.compilers.cache.digests import digest_of, read_bytes
from manyforge.compilers.cache.disk import Disk
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.inputs import Uncacheable, compare
from manyforge.compilers.cache.passes import pack, unpack
from manyforge.compilers.cache.recipe import Recipe, search_folders
from manyforge.compilers.cache.store import ObjectEntry
from manyforge.compilers.call_log import note
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import CompileResult, NotUnderstood
from manyforge.compilers.driver.steps import Runner, Steps
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing.independence import DependsOnPython, text_beside_binding

_BINDING = pattern(rb"\bPYBIND11_MODULE\b|\b(?:py|pybind11)::")


def may_be_shared(config: Config, recipe: Recipe) -> bool:
    holds_binding = bool(_BINDING.search(read_bytes(recipe.source)))
    return holds_binding and config.share_objects and not recipe.has_debug_or_lto


class DeviceHalf:
    def __init__(
        self,
        config: Config,
        recipe: Recipe,
        steps: Steps,
        runner: Runner,
        translate: Callable[[], CompileResult],
    ) -> None:
        self._config = config
        self._recipe = recipe
        self._passes = steps.devices
        self._runner = runner
        self._translate = translate
        self._products = [path for one in steps.devices for path in (*one.for_host, *one.code)]

    def make(self, changes: Changes) -> CompileResult:
        """Leave the products of every preprocessed device pass in the scratch folder."""
        texts = [read_bytes(device.text) for device in self._passes]
        files = files_in(self._recipe, texts)
        try:
            key = self._key(texts, files)
        except (DependsOnPython, NotUnderstood, OSError):
            return self._translate()
        del texts
        entries = Entries(self._config, key)
        obtained = entries.get_or_make(
            partial(self._find, entries), partial(self._make, key, files, changes)
        )
        if obtained.entry:
            note(self._config.work, entry=obtained.entry.name)
        if not obtained.is_hit:
            return obtained.result
        unpack(obtained.result.content, self._products)
        return obtained.result._replace(shortcut="kernels")

    def _key(self, texts: list[bytes], files: list[str]) -> str:
        config, recipe = self._config, self._recipe
        contents = {path: read_bytes(path) for path in files}
        origins = origins_for(config, recipe, contents, search_folders(recipe)[1])
        digests = [text_beside_binding(text, origins) for text in texts]
        return digest_of(recipe.key, config.abi, digests)

    def _make(self, key: str, files: list[str], changes: Changes) -> Obtained:
        result = self._translate()
        if not self._runner.has_failed:
            with suppress(Uncacheable, NotUnderstood, OSError):
                content = pack({path: read_bytes(path) for path in self._products})
                result = result._replace(files=files, content=content)
                recipe = self._recipe._replace(key=key)
                return Obtained(result, describe(self._config, recipe, result, changes=changes))
        return Obtained(result)

    def _find(self, entries: Entries, candidates: Iterable[ObjectEntry]) -> Obtained | None:
        disk = Disk(self._config.python_include)
        for entry in candidates:
            difference = compare(entry.inputs, disk)
            if not (difference.reason or difference.shadowing) and (hit := entries.hit(entry)):
                return hit
        return None
