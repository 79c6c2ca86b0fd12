"""One precompiled `torch/all.h` for a project's binding files, under every interpreter.

That header reads none of Python's, so it is stored and found again as an object is.
"""

import os
import re
from contextlib import suppress

from manyforge.compilers.cache.describe import describe
from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.cache.entries import Entries, Obtained
from manyforge.compilers.cache.inputs import Uncacheable
from manyforge.compilers.cache.links import Links
from manyforge.compilers.cache.recipe import Compiler, Recipe, make_recipe, search_folders
from manyforge.compilers.cache.search import Search
from manyforge.compilers.config import ALL_OF_TORCH_HEADER, Config
from manyforge.compilers.driver.command import (
    PRE_INCLUDES,
    Command,
    CompileResult,
    NotUnderstood,
    Option,
    spelled,
)
from manyforge.compilers.driver.compile import compile_object, scratch_folder
from manyforge.compilers.sharing import ctext

# Making it takes as long as three files save.
_FEWEST_FILES = 3
# Newer releases of torch leave the header out where one of these is defined.
_SWITCH = r"TORCH_(?:STABLE_ONLY|TARGET_VERSION|INDUCTOR_CPP_WRAPPER)"
_UNSET = rf"!defined\({_SWITCH}\)"
_PRELUDE = rf"pragma\s+once|ifndef {_SWITCH}|if {_UNSET}(?: && {_UNSET})*"
_OPENING = re.compile(
    rf"\s*(?:#\s*(?:{_PRELUDE})\s*)*#\s*include\s*<(torch/(?:all|extension|torch)\.h)>".encode()
)


def _opening_header(path: str) -> str | None:
    found = os.path.isfile(path) and _OPENING.match(ctext.without_comments(read_bytes(path)))
    return found[1].decode() if found else None


def _opens_with_all_of_torch(recipe: Recipe, name: str) -> bool:
    """Reading `torch/all.h` first changes nothing only if the file begins with it anyway."""
    places = (f"{folder}/{name}" for folder in search_folders(recipe)[0])
    return name == "torch/all.h" or {
        _opening_header(path) for path in places if os.path.exists(path)
    } == {"torch/all.h"}


def _suits(config: Config, command: Command, recipe: Recipe) -> bool:
    """Whether to use the header. It depends only on the project, so that wheels are repeatable."""
    has_other_start = any(name in (*PRE_INCLUDES, "-x") for name, _ in recipe.passes[-1])
    if command.family != "gcc" or config.lean_headers or recipe.has_debug_or_lto or has_other_start:
        return False
    if re.search(_SWITCH, " ".join(recipe.arguments)):
        return False
    folder, suffix = os.path.dirname(command.source) or ".", os.path.splitext(command.source)[1]
    if suffix == ".c" or not (name := _opening_header(command.source)):
        return False
    alike = (f"{folder}/{file}" for file in os.listdir(folder) if file.endswith(suffix))
    count = sum(bool(_opening_header(path)) for path in alike)
    return count >= _FEWEST_FILES and _opens_with_all_of_torch(recipe, name)


def _names_the_extension(option: Option) -> bool:
    return "".join(spelled([option])).startswith("-DTORCH_EXTENSION_NAME=")


def _header(config: Config, compiler: Compiler, command: Command) -> CompileResult:
    """Get the precompiled header, as the result's content. Raises `Uncacheable`."""
    # One header serves all extensions. GCC sets it aside if it should ever mention this macro.
    options = tuple(option for option in command.options if not _names_the_extension(option))
    source = f"{config.work}/{ALL_OF_TORCH_HEADER}"
    command = command._replace(options=options, source=source, output="all.gch")
    recipe = make_recipe(config, compiler, command, Links(config))
    entries = Entries(config, recipe.key)

    def precompile() -> Obtained:
        with scratch_folder(recipe):
            changes = recipe.watch()
            result = compile_object(config, command, recipe.with_flags("-x", "c++-header"))
            if result.status:
                raise Uncacheable
            return Obtained(result, describe(config, recipe, result, changes=changes))

    return entries.get_or_make(Search(config, recipe, entries).find, precompile).result


def compile_on_header(
    config: Config, compiler: Compiler, command: Command, recipe: Recipe
) -> CompileResult | None:
    """None if the file is to be compiled as written. The caller holds the scratch folder."""
    with suppress(Uncacheable, NotUnderstood, OSError):
        if not _suits(config, command, recipe):
            return None
        header, first = _header(config, compiler, command), f"{recipe.scratch}/all.h"
        os.symlink(header.files[0], first)
        with open(f"{first}.gch", "wb") as stream:
            stream.write(header.content)
        header = header._replace(content=b"")
        result = compile_object(config, command, recipe.with_flags("-include", first))
        if not result.status:
            files = list(dict.fromkeys([*result.files, *header.files[1:]]))
            stderr = header.stderr + result.stderr
            return result._replace(files=files, stderr=stderr, shortcut="precompiled")
    return None
