"""When a compile is pruned, and the steps that do it."""

import os
import shlex
from collections.abc import Iterable

from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.config import Config, python_command
from manyforge.compilers.driver.command import FOLDER_OPTIONS, Option
from manyforge.compilers.driver.steps import Steps
from manyforge.compilers.patterns import pattern

# With these, code that nothing uses gets into the object.
_KEEPS_UNUSED = pattern(r"-fkeep-|--keep-device-functions|-keep-device-functions")


def include_folders(options: Iterable[Option]) -> list[str]:
    values = (value for name, value in options if name in FOLDER_OPTIONS and value)
    return [folder for value in values for folder in value.split(",")]


def torch_folder(folders: Iterable[str]) -> str | None:
    return next((one for one in folders if os.path.isfile(f"{one}/ATen/ops/empty.h")), None)


def folder_to_prune(config: Config, recipe: Recipe) -> str | None:
    is_off = config.lean_headers is False or recipe.has_debug_or_lto
    if is_off or _KEEPS_UNUSED.search(" ".join(recipe.arguments)):
        return None
    folder = torch_folder(include_folders(recipe.passes[-1]))  # as line markers will spell it
    return folder and folder.rstrip("/")


def pruning_line(folder: str, reader: str, text: str) -> tuple[str, str]:
    """The shell line that prunes the file `text`, and the file that it makes."""
    made = f"{text}.pruned.ii"
    return shlex.join([*python_command("torch.prune"), folder, reader, text, made]), made


def with_pruning(steps: Steps, folder: str) -> Steps:
    host = steps.host.with_filter(*pruning_line(folder, "cudafe++", steps.host.text))
    putting_back = shlex.join([*python_command("torch.detour"), host.text, steps.host_source])
    return steps._replace(
        host=host._replace(translate=[*host.translate, putting_back]),
        devices=[one.with_filter(*pruning_line(folder, "cicc", one.text)) for one in steps.devices],
    )
