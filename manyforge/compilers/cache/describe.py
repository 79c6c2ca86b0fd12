"""Describe the result of a compile as an entry."""

import json
import os
import re
from collections.abc import Iterable, Sequence

from manyforge.compilers import locks
from manyforge.compilers.cache.changes import Changes
from manyforge.compilers.cache.digests import digest_bytes, read_bytes
from manyforge.compilers.cache.disk import Disk
from manyforge.compilers.cache.inputs import Uncacheable, record
from manyforge.compilers.cache.recipe import Recipe, search_folders
from manyforge.compilers.cache.store import ObjectEntry
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import CompileResult, spelled
from manyforge.compilers.sharing import ctext
from manyforge.compilers.sharing.independence import (
    DependsOnPython,
    examine,
    refuse_dependent_object,
)
from manyforge.compilers.sharing.origins import Origin, Origins


def sources_among(recipe: Recipe, files: Iterable[str]) -> list[str]:
    listed = dict.fromkeys([recipe.source, *files])
    return [file for file in listed if file and not file.startswith((recipe.scratch, "<"))]


def preprocess(config: Config, recipe: Recipe) -> list[bytes]:
    """The text of every pass. Raises `DependsOnPython` if the preprocessor fails."""
    with locks.slots(config):
        runs = [
            recipe.host.run([*spelled(options), "-E", recipe.source]) for options in recipe.passes
        ]
    if any(run.returncode for run in runs):
        raise DependsOnPython("it could not be preprocessed")
    return [run.stdout for run in runs]


def files_in(recipe: Recipe, passes: Iterable[bytes]) -> list[str]:
    return sources_among(recipe, (file for text in passes for file in ctext.included_files(text)))


def _kept_passes(recipe: Recipe) -> list[bytes]:
    kept = [name for name in os.listdir(recipe.scratch) if re.search(r"\.cpp[14]\.ii$", name)]
    complete = len(kept) == len(recipe.passes)
    return [read_bytes(f"{recipe.scratch}/{name}") for name in kept] if complete else []


def origins_for(
    config: Config, recipe: Recipe, texts: dict[str, bytes], compilers_folders: Sequence[str]
) -> Origins:
    return Origins(
        texts,
        source=recipe.source,
        python_include=config.python_include,
        compilers_folders=compilers_folders,
        toolkit=recipe.toolkit,
    )


def describe(
    config: Config,
    recipe: Recipe,
    result: CompileResult,
    *,
    changes: Changes,
    passes: Sequence[bytes] = (),
) -> ObjectEntry:
    """Raises `Uncacheable`."""
    if not result.repeatable:
        raise Uncacheable
    texts = {path: read_bytes(path) for path in result.files}
    folders, compilers_folders = search_folders(recipe)
    origins = origins_for(config, recipe, texts, compilers_folders)
    inputs = record(recipe, texts, folders, origins, Disk(config.python_include), changes=changes)
    independence, python_dependence = None, ""
    if inputs.python_files and config.share_objects:
        try:
            refuse_dependent_object(recipe, result.content)
            passes = passes or _kept_passes(recipe) or preprocess(config, recipe)
            independence = examine(recipe, passes, texts, origins, inputs.found_in_python)
        except DependsOnPython as reason:
            python_dependence = str(reason)
    entry = ObjectEntry(
        key=recipe.key,
        namespace=config.namespace,
        interpreter=config.interpreter,
        content_digest=digest_bytes(result.content),
        stdout=result.stdout,
        stderr=result.stderr,
        inputs=inputs,
        independence=independence,
        python_dependence=python_dependence,
        python_include=config.python_include,
        passes=result.passes,
    )
    if config.secrets:
        own = [text for path, text in texts.items() if origins.of(path) is Origin.PROJECT]
        refuse_secrets(config, [*recipe.arguments, json.dumps(entry)], result.content, own)
    return entry


def refuse_secrets(
    config: Config, words: Sequence[str], content: bytes, texts: Sequence[bytes]
) -> None:
    """Sources and flags count too: an object may hold a secret compressed, or in pieces."""
    from manyforge.logs import Masker

    finds = Masker(config.secrets).finds
    in_code = (ctext.without_comments(text) for text in texts if finds(os.fsdecode(text)))
    if any(map(finds, words)) or any(finds(os.fsdecode(data)) for data in (content, *in_code)):
        raise Uncacheable
