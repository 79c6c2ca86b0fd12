"""When a compile is pruned, and the step that does it."""

import os
import shlex
from collections.abc import Iterable
from typing import Literal

from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.config import Config, python_command
from manyforge.compilers.driver.command import FOLDER_OPTIONS, Option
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


def pruning_line(folder: str, side: Literal["host", "device"], text: str) -> tuple[str, str]:
    """The shell line that prunes the file `text`, and the file that it makes."""
    made = f"{text}.pruned.ii"
    return shlex.join([*python_command("torch.prune"), folder, side, text, made]), made
