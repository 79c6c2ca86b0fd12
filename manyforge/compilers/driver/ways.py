"""The ways to run a compiler: in one call, or in steps with the cache and pruning between."""

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain

from manyforge.compilers import locks
from manyforge.compilers.cache.describe import sources_among
from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.cache.passes import DevicePasses, is_named_by_process
from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.cache.texts import TextSearch, hides_branches, reads_only_its_text
from manyforge.compilers.call_log import COMPILING, note, note_doing
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import Command, CompileResult, NotUnderstood
from manyforge.compilers.driver.depfile import read_depfile
from manyforge.compilers.driver.steps import Runner, Steps, joined, read_steps
from manyforge.compilers.memory import was_killed
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing.ctext import included_files
from manyforge.compilers.sharing.device_half import DeviceHalf, may_be_shared
from manyforge.compilers.torch.pruning import folder_to_prune, pruning_line, with_pruning

_ASKS_FOR_ITS_COLUMN = pattern(rb"__builtin_(?:COLUMN|source_location)")


def has_no_global_symbol(recipe: Recipe) -> bool:
    """nvcc has then named the file's private symbols after its process id."""
    names = (name for name in os.listdir(recipe.scratch) if name.endswith(".module_id"))
    paths = (f"{recipe.scratch}/{name}" for name in names)
    return recipe.relocatable and any(map(is_named_by_process, paths))


def in_one_call(config: Config, command: Command, recipe: Recipe) -> CompileResult:
    turn = locks.slots(config, min(command.threads, len(recipe.passes)))
    # A probe is small, and its whole build waits for it.
    with nullcontext(1) if command.probe else turn as taken:
        threads = [f"--threads={taken}"] if taken > 1 else []
        started = time.monotonic()
        done = recipe.compiler.run([*recipe.arguments, "-MD", "-MF", recipe.depfile, *threads])
    return CompileResult(
        done.returncode,
        os.fsdecode(done.stdout),
        os.fsdecode(done.stderr),
        files=() if done.returncode else sources_among(recipe, read_depfile(recipe.depfile)),
        seconds=time.monotonic() - started,
    )


def _in_steps(
    config: Config, recipe: Recipe, by_text: TextSearch | None, torch: str | None
) -> CompileResult:
    """Raises `NotUnderstood`."""
    steps = read_steps(recipe.compiler, recipe.arguments)
    runner = Runner(config, steps.env)
    result = _take_steps(config, recipe, by_text, torch, steps, runner)
    # A pruned file is compiled once more, and only that try has the true errors.
    if result.status and not (result.pruned or is_cut_off(result)):
        from manyforge.compilers.driver.unfit_targets import note_unfit_targets

        note_unfit_targets(config, recipe.source, steps, runner)
    return result


def _take_steps(
    config: Config,
    recipe: Recipe,
    by_text: TextSearch | None,
    torch: str | None,
    steps: Steps,
    runner: Runner,
) -> CompileResult:
    warnings = CompileResult(0, "", steps.warnings)
    reads = runner.each([pass_.preprocess for pass_ in steps.passes])
    if (read := joined([warnings, *reads])).status:
        return read
    files, digests = _study_texts(recipe, steps)
    if pruned := _reads_from(torch, files):
        steps = with_pruning(steps, pruned)
    if by_text and (found := by_text.find_for_nvcc(steps, read._replace(files=files), digests)):
        return found.result
    device = DevicePasses(config, recipe, steps, runner, files if by_text and by_text.key else None)
    works = [
        partial(device.translate, *one) for one in zip(steps.devices, digests[1:], strict=True)
    ]
    if by_text and may_be_shared(config, recipe):
        translate = partial(runner.side_by_side, tuple(works))
        half = DeviceHalf(config, recipe, steps, runner, lambda: joined(translate()))
        works, reads = [partial(half.make, by_text.changes)], [reads[0], joined(reads[1:])]
    made = runner.side_by_side([partial(runner.in_turn, steps.host.translate), *works])
    in_order = chain.from_iterable(zip(reads, made, strict=True))
    result = joined([warnings, *in_order])._replace(files=files, pruned=bool(pruned))
    if result.status or has_no_global_symbol(recipe):
        return result  # in the second case it is compiled again, with one
    if len({read_bytes(pass_.module_id) for pass_ in steps.passes}) > 1:
        raise NotUnderstood
    whole = joined([result, runner.in_turn(steps.joining, gives_way=True)])
    note_doing(config.work, COMPILING)
    shortcut = made[-1].shortcut or ("passes" if whole.reused else "")
    return whole._replace(files=files, shortcut=shortcut, pruned=result.pruned)


def _study_texts(recipe: Recipe, steps: Steps) -> tuple[list[str], list[str]]:
    """The files that the passes have read, and each pass's digest. A text has many megabytes."""
    files, digests = [], []
    for text in (read_bytes(pass_.text) for pass_ in steps.passes):
        files += included_files(text)
        digests.append(recipe.placeless_digest(text))
    return sources_among(recipe, files), digests


def _reads_from(torch: str | None, files: Sequence[str]) -> str | None:
    return torch if any(path.startswith(f"{torch}/") for path in files) else None


def _from_text(
    config: Config, recipe: Recipe, by_text: TextSearch | None, torch: str | None
) -> CompileResult:
    """GCC's object by way of its preprocessed text. Raises `NotUnderstood` if that is no gain."""
    if not reads_only_its_text(recipe):
        raise NotUnderstood
    *flags, source, _, output = recipe.arguments
    text_file = f"{recipe.scratch}/text.ii"

    def step(*arguments: str) -> str:
        return shlex.join([recipe.compiler.path, *flags, *arguments])

    runner = Runner(config, dict(recipe.compiler.env))
    read = runner.in_turn([step("-E", "-MD", "-MF", recipe.depfile, source, "-o", text_file)])
    if read.status or hides_branches(text := read_bytes(text_file)):
        raise NotUnderstood
    read = read._replace(files=sources_among(recipe, read_depfile(recipe.depfile)))
    if by_text and (found := by_text.find_for_gcc(text, read)):
        return found.result
    if not (torch := _reads_from(torch, read.files)) or _ASKS_FOR_ITS_COLUMN.search(text):
        raise NotUnderstood
    line, pruned = pruning_line(torch, "gcc", text_file)
    made = runner.in_turn([line, step("-x", "c++-cpp-output", pruned, "-o", output)])
    note_doing(config.work, COMPILING)
    return joined([read, made])._replace(files=read.files, pruned=True)


def in_parts_if_known(
    config: Config, command: Command, by_text: TextSearch | None, recipe: Recipe
) -> CompileResult:
    """A file that fails when it is pruned is compiled whole, which also gives the true errors."""

    def attempt(torch: str | None) -> CompileResult:
        in_parts = _in_steps if command.family == "nvcc" else _from_text
        with suppress(NotUnderstood):
            if by_text or torch:
                return in_parts(config, recipe, by_text, torch)
        if by_text and command.family == "nvcc":
            by_text.give_up()
        return in_one_call(config, command, recipe)

    result = attempt(folder_to_prune(config, recipe))
    if not (result.pruned and result.status) or is_cut_off(result):
        return result
    if not (result := attempt(None)).status:
        note(config.work, as_written=command.source)
    return result


def is_cut_off(result: CompileResult) -> bool:
    """Another way to compile it would give other bytes, for no fault of this one."""
    is_killed = result.status < 0 or was_killed(result.status, result.stderr)
    return is_killed or "No space left" in result.stderr
