"""When a compile is pruned, and the step that does it."""

import os
import re
import shlex
from collections.abc import Iterable

from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.config import Config, python_command
from manyforge.compilers.driver.command import FOLDER_OPTIONS, Option

# With these, code that nothing uses gets into the object.
_KEEPS_UNUSED = re.compile(r"-fkeep-|--keep-device-functions|-keep-device-functions")


def torch_folder(options: Iterable[Option]) -> str | None:
    """torch's include folder, as the options spell it."""
    values = (value for name, value in options if name in FOLDER_OPTIONS and value)
    folders = (folder for value in values for folder in value.split(","))
    return next((one for one in folders if os.path.isfile(f"{one}/ATen/ops/empty.h")), None)


def folder_to_prune(config: Config, recipe: Recipe) -> str | None:
    is_off = config.lean_headers is False or recipe.has_debug_or_lto
    if is_off or _KEEPS_UNUSED.search(" ".join(recipe.arguments)):
        return None
    folder = torch_folder(recipe.passes[-1])
    return folder and folder.rstrip("/")


def pruning_line(folder: str, text: str) -> tuple[str, str]:
    """The shell line that prunes the file `text`, and the file that it makes."""
    made = f"{text}.pruned.ii"
    return shlex.join([*python_command("torch.prune"), folder, text, made]), made
