"""The kernels of a file that also holds the binding, compiled once for all interpreters."""

import io
import os
import re
import tarfile
from contextlib import suppress

from manyforge.compiler_cache import locks, store
from manyforge.compiler_cache.call_log import note, note_doing
from manyforge.compiler_cache.changes import Changes
from manyforge.compiler_cache.command import CompileResult, NotUnderstood
from manyforge.compiler_cache.config import Config
from manyforge.compiler_cache.describe import describe, files_in, origins_for
from manyforge.compiler_cache.digests import digest_of, read_bytes
from manyforge.compiler_cache.disk import Disk
from manyforge.compiler_cache.independence import DependsOnPython, text_beside_binding
from manyforge.compiler_cache.inputs import Uncacheable, compare
from manyforge.compiler_cache.recipe import Recipe, search_folders
from manyforge.compiler_cache.steps import Runner, Steps, joined

_BINDING = re.compile(rb"\bPYBIND11_MODULE\b|\b(?:py|pybind11)::")


def may_be_shared(config: Config, recipe: Recipe) -> bool:
    holds_binding = bool(_BINDING.search(read_bytes(recipe.source)))
    return holds_binding and config.share_objects and not recipe.shows_its_making


class DeviceHalf:
    def __init__(self, config: Config, recipe: Recipe, steps: Steps, runner: Runner) -> None:
        self._config = config
        self._recipe = recipe
        self._passes = steps.devices
        self._runner = runner
        self._products = {
            os.path.basename(path): path for one in steps.devices for path in one.products
        }

    def make(self) -> CompileResult:
        """Leave the products of every device pass in the scratch folder."""
        changes = self._recipe.watch()
        read = self._runner.side_by_side([[one.preprocess] for one in self._passes])
        if self._runner.has_failed:
            return read
        texts = [read_bytes(one.text) for one in self._passes]
        files = files_in(self._recipe, texts)
        try:
            key = self._key(texts, files)
        except (DependsOnPython, NotUnderstood, OSError):
            return joined([read, self._translate()])
        del texts
        note_doing(self._config.work, "waiting for another job's compile")
        with locks.holding(f"{self._config.cache}/making/{digest_of(key, self._config.namespace)}"):
            if taken := self._take(key):
                return joined([read, taken])._replace(shortcut="kernels")
            made = self._translate()
            if not self._runner.has_failed:
                with suppress(Uncacheable, NotUnderstood, OSError):
                    self._keep(key, made._replace(files=files), changes)
        return joined([read, made])

    def _translate(self) -> CompileResult:
        return self._runner.side_by_side([one.translate for one in self._passes])

    def _key(self, texts: list[bytes], files: list[str]) -> str:
        config, recipe = self._config, self._recipe
        contents = {path: read_bytes(path) for path in files}
        origins = origins_for(config, recipe, contents, search_folders(recipe)[1])
        digests = [text_beside_binding(text, origins) for text in texts]
        return digest_of(recipe.key, config.abi, digests)

    def _keep(self, key: str, made: CompileResult, changes: Changes) -> None:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, path in self._products.items():
                archive.add(path, name)
        made = made._replace(content=packed.getvalue())
        entry = describe(self._config, self._recipe._replace(key=key), made, changes=changes)
        store.write_entry(self._config.cache, entry, made.content)
        note(self._config.work, entry=entry.name)

    def _take(self, key: str) -> CompileResult | None:
        config = self._config
        disk = Disk(config.python_include)
        for name, _ in store.candidates(config.cache, key):
            with suppress(store.Damaged, OSError):
                entry = store.read_entry(config.cache, name)
                difference = compare(entry.inputs, disk)
                is_of_this_run = config.namespace in ("", entry.namespace)
                if is_of_this_run and not (difference.reason or difference.shadowing):
                    self._unpack(store.read_content(config.cache, entry))
                    note(config.work, entry=name)
                    return CompileResult(0, entry.stdout, entry.stderr)
        return None

    def _unpack(self, content: bytes) -> None:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            for name, path in self._products.items():
                if (member := archive.extractfile(name)) is None:
                    raise store.Damaged
                with open(path, "wb") as stream:
                    stream.write(member.read())
