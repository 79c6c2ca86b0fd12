"""Run the real compiler, and describe the result as an entry."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from manyforge.compiler_cache import ctext, locks
from manyforge.compiler_cache.command import Command, spelled
from manyforge.compiler_cache.config import GCC_HEAP, UNIT_HEADER, Config, unit_header
from manyforge.compiler_cache.depfile import read_depfile
from manyforge.compiler_cache.digests import digest_bytes, read_bytes
from manyforge.compiler_cache.disk import Disk
from manyforge.compiler_cache.independence import DependsOnPython, examine, refuse_dependent_object
from manyforge.compiler_cache.inputs import Uncacheable, record
from manyforge.compiler_cache.origins import Origin, Origins
from manyforge.compiler_cache.recipe import Recipe, search_folders
from manyforge.compiler_cache.store import ObjectEntry

# Linux stamps files with this clock, which lags the precise one by up to a tick.
_CLOCK_REALTIME_COARSE = 5
_EPOCH = "SOURCE_DATE_EPOCH"
_ASSEMBLER_DEPFILE = "as.d"


class CompileResult(NamedTuple):
    status: int
    stdout: str
    stderr: str
    content: bytes = b""
    files: Sequence[str] = ()  # those read, the source first
    repeatable: bool = True  # nothing but those files and the recipe went into it
    seconds: float = 0.0  # in the compiler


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
            stream.write(unit_header(recipe.scratch))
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


def _for_host(command: Command, *flags: str) -> list[str]:
    return ["-Xcompiler", ",".join(flags)] if command.family == "nvcc" else list(flags)


def _run_compiler(
    command: Command, recipe: Recipe, flags: Sequence[str]
) -> tuple[subprocess.CompletedProcess[bytes], bool]:
    """Also whether the code does without the date, which no search of its text could tell.

    GCC reads SOURCE_DATE_EPOCH only to expand `__DATE__` or `__TIME__`, so a bad value shows that.
    """
    compiler = recipe.compiler
    arguments = [*_for_host(command, "-Wno-builtin-macro-redefined"), *recipe.arguments, *flags]
    without_date = compiler._replace(env={**compiler.env, _EPOCH: "none"})
    done = without_date.run(["-D__TIMESTAMP__=__DATE__", *arguments])
    if not (done.returncode and _EPOCH.encode() in done.stderr):
        return done, True
    # Otherwise the source's modification time, which differs between clones.
    stamp = time.asctime(time.gmtime(int(compiler.env.get(_EPOCH) or time.time())))
    return compiler.run([f'-D__TIMESTAMP__="{stamp}"', *arguments]), False


def _assembler_read_files(recipe: Recipe) -> bool:
    """Through `.include` or `.incbin`. It also lists its input, and the source's name."""
    listed = read_depfile(f"{recipe.scratch}/{_ASSEMBLER_DEPFILE}")
    names = [one for one in listed if not re.fullmatch(r"/.*/cc\w{6}\.s", one)]
    source = os.path.basename(recipe.source)
    others = [one for one in names if one != source and not one.endswith(".cudafe1.cpp")]
    return len(names) > 1 or bool(others)


def _tuned(config: Config, command: Command, recipe: Recipe) -> Recipe:
    tuning, env = dict(config.tuning), recipe.compiler.env
    heap = tuning.pop(GCC_HEAP, None)
    # With these, the object holds GCC's flags.
    is_recorded = recipe.debug or re.search("-flto|-frecord-gcc", " ".join(recipe.arguments))
    flags = _for_host(command, f"--param={GCC_HEAP}={heap}") if heap and not is_recorded else []
    compiler = recipe.compiler._replace(env={**tuning, **env})
    return recipe._replace(compiler=compiler, arguments=[*flags, *recipe.arguments])


def compile_object(config: Config, command: Command, recipe: Recipe) -> CompileResult:
    recipe = recipe if command.probe else _tuned(config, command, recipe)
    wanted = min(command.threads, len(recipe.passes))
    architectures = len(recipe.passes) - 1
    turn = locks.slots(config, wanted, useful=architectures)
    flags = _for_host(command, "-Xassembler", f"--MD={recipe.scratch}/{_ASSEMBLER_DEPFILE}")
    # A probe is small, and its whole build waits for it.
    with nullcontext(1) if command.probe else turn as taken:
        threads = [f"--threads={taken}"] if taken > 1 else []
        started = time.monotonic()
        done, dateless = _run_compiler(command, recipe, [] if command.probe else flags + threads)
    result = CompileResult(done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))
    if result.status:
        return result
    return result._replace(
        content=read_bytes(recipe.output),
        files=_sources(recipe, read_depfile(recipe.depfile)),
        seconds=round(time.monotonic() - started, 1),
        repeatable=dateless and (command.probe or not _assembler_read_files(recipe)),
    )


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
    if not result.repeatable:
        raise Uncacheable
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
    if any(map(finds, words)) or any(finds(os.fsdecode(one)) for one in (content, *in_code)):
        raise Uncacheable
