"""The kernels of a file that also holds the binding, compiled once for all interpreters."""

import io
import os
import re
import tarfile
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from manyforge.compilers.cache.changes import Changes
from manyforge.compilers.cache.describe import describe, files_in, origins_for
from manyforge.compilers.cache.digests import digest_of, read_bytes
from manyforge.compilers.cache.disk import Disk
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.inputs import Uncacheable, compare
from manyforge.compilers.cache.recipe import Recipe, search_folders
from manyforge.compilers.cache.store import Damaged, ObjectEntry
from manyforge.compilers.call_log import note
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import CompileResult, NotUnderstood
from manyforge.compilers.driver.steps import Runner, Steps, joined
from manyforge.compilers.sharing.independence import DependsOnPython, text_beside_binding

_BINDING = re.compile(rb"\bPYBIND11_MODULE\b|\b(?:py|pybind11)::")


def may_be_shared(config: Config, recipe: Recipe) -> bool:
    holds_binding = bool(_BINDING.search(read_bytes(recipe.source)))
    return holds_binding and config.share_objects and not recipe.has_debug_or_lto


class DeviceHalf:
    def __init__(self, config: Config, recipe: Recipe, steps: Steps, runner: Runner) -> None:
        self._config = config
        self._recipe = recipe
        self._passes = steps.devices
        self._runner = runner
        self._products = {
            os.path.basename(path): path for device in steps.devices for path in device.products
        }

    def make(self) -> CompileResult:
        """Leave the products of every device pass in the scratch folder."""
        changes = self._recipe.watch()
        read = self._runner.side_by_side([[device.preprocess] for device in self._passes])
        if self._runner.has_failed:
            return read
        texts = [read_bytes(device.text) for device in self._passes]
        files = files_in(self._recipe, texts)
        try:
            key = self._key(texts, files)
        except (DependsOnPython, NotUnderstood, OSError):
            return joined([read, self._translate()])
        del texts
        entries = Entries(self._config, key)
        obtained = entries.get_or_make(
            partial(self._find, entries), partial(self._make, key, files, changes)
        )
        if obtained.entry:
            note(self._config.work, entry=obtained.entry.name)
        if not obtained.is_hit:
            return joined([read, obtained.result])
        self._unpack(obtained.result.content)
        return joined([read, obtained.result])._replace(shortcut="kernels")

    def _translate(self) -> CompileResult:
        return self._runner.side_by_side([device.translate for device in self._passes])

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
                result = result._replace(files=files, content=self._packed())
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

    def _packed(self) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, path in self._products.items():
                archive.add(path, name)
        return packed.getvalue()

    def _unpack(self, content: bytes) -> None:
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            for name, path in self._products.items():
                if (member := archive.extractfile(name)) is None:
                    raise Damaged
                with open(path, "wb") as stream:
                    stream.write(member.read())
