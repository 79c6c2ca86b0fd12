"""Run the real compiler, and describe the result as an entry."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from manyforge.compiler_cache import ctext, locks
from manyforge.compiler_cache.command import Command, spelled
from manyforge.compiler_cache.config import Config
from manyforge.compiler_cache.depfile import read_depfile
from manyforge.compiler_cache.digests import digest_bytes, read_bytes
from manyforge.compiler_cache.disk import Disk
from manyforge.compiler_cache.independence import DependsOnPython, examine, refuse_dependent_object
from manyforge.compiler_cache.inputs import record
from manyforge.compiler_cache.origins import Origins
from manyforge.compiler_cache.recipe import UNIT_HEADER, Recipe, search_folders, unit_header
from manyforge.compiler_cache.store import ObjectEntry

# Linux stamps files with this clock, which lags the precise one by up to a tick.
_CLOCK_REALTIME_COARSE = 5


class CompileResult(NamedTuple):
    status: int
    stdout: str
    stderr: str
    content: bytes = b""
    files: Sequence[str] = ()  # those read, the source first


def file_clock() -> int:
    """A time after that of every change so far, and not after that of any later one."""
    now = time.time_ns()
    while (coarse := time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)) <= now:
        time.sleep(0.001)
    return coarse


@contextmanager
def scratch_folder(recipe: Recipe) -> Iterator[None]:
    """Its name gets into objects, so it is fixed, and taken in turns."""
    with locks.holding(f"{recipe.scratch}.lock"):
        os.makedirs(recipe.scratch, exist_ok=True)
        _empty(recipe.scratch)
        with open(f"{recipe.scratch}/{UNIT_HEADER}", "w") as stream:
            stream.write(unit_header(recipe))
        try:
            yield
        finally:
            _empty(recipe.scratch)


def _empty(folder: str) -> None:
    for name in os.listdir(folder):
        os.unlink(f"{folder}/{name}")


def _sources(recipe: Recipe, files: Iterable[str]) -> list[str]:
    listed = dict.fromkeys([recipe.source, *files])
    return [one for one in listed if one and not one.startswith((recipe.scratch, "<"))]


def compile_object(config: Config, command: Command, recipe: Recipe) -> CompileResult:
    wanted = min(command.threads, len(recipe.passes))
    architectures = len(recipe.passes) - 1
    turn = locks.slots(config, wanted, useful=architectures)
    # A probe is small, and its whole build waits for it.
    with nullcontext(1) if command.probe else turn as taken:
        threads = [f"--threads={taken}"] if taken > 1 else []
        done = recipe.compiler.run([*recipe.arguments, *threads])
    result = CompileResult(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))
    if result.status:
        return result
    files = _sources(recipe, read_depfile(recipe.depfile))
    return result._replace(content=read_bytes(recipe.output), files=files)


def preprocess(config: Config, recipe: Recipe) -> list[bytes]:
    """The text of every pass. Raises `DependsOnPython` if the preprocessor fails."""
    with locks.slots(config):
        runs = [recipe.host.run([*spelled(one), "-E", recipe.source]) for one in recipe.passes]
    if any(run.returncode for run in runs):
        raise DependsOnPython("it could not be preprocessed")
    return [run.stdout for run in runs]


def files_in(recipe: Recipe, passes: Sequence[bytes]) -> list[str]:
    return _sources(recipe, (chain[-1] for text in passes for chain, _ in ctext.stretches(text)))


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
    started: int,
    passes: Sequence[bytes] = (),
) -> ObjectEntry:
    """Raises `Uncacheable`."""
    texts = {path: read_bytes(path) for path in result.files}
    folders, compilers_folders = search_folders(recipe)
    origins = origins_for(config, recipe, texts, compilers_folders)
    inputs = record(recipe, texts, folders, origins, Disk(config.python_include), started=started)
    independence, python_dependence = None, ""
    if inputs.python_files and config.share_objects:
        try:
            refuse_dependent_object(recipe, result.content)
            passes = passes or _kept_passes(recipe) or preprocess(config, recipe)
            independence = examine(recipe, passes, texts, origins, inputs.found_in_python)
        except DependsOnPython as reason:
            python_dependence = str(reason)
    return ObjectEntry(
        key=recipe.key,
        namespace=config.namespace,
        interpreter=config.interpreter,
        content_digest=digest_bytes(result.content),
        stdout=result.stdout,
        stderr=result.stderr,
        inputs=inputs,
        independence=independence,
        python_dependence=python_dependence,
    )
