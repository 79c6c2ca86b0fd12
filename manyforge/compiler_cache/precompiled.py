"""One precompiled `torch/all.h` for a project's binding files, under every interpreter.

That header reads none of Python's, so it is stored and found again as an object is.
"""

import os
import re
from contextlib import suppress

from manyforge.compiler_cache import ctext, locks, store
from manyforge.compiler_cache.call_log import note_doing
from manyforge.compiler_cache.command import (
    PRE_INCLUDES,
    Command,
    CompileResult,
    NotUnderstood,
    Option,
    spelled,
)
from manyforge.compiler_cache.compile import compile_object, scratch_folder
from manyforge.compiler_cache.config import ALL_OF_TORCH_HEADER, Config
from manyforge.compiler_cache.describe import describe
from manyforge.compiler_cache.digests import digest_of, read_bytes
from manyforge.compiler_cache.inputs import Uncacheable
from manyforge.compiler_cache.links import Links
from manyforge.compiler_cache.recipe import Compiler, Recipe, make_recipe, search_folders
from manyforge.compiler_cache.search import Search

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
    """Only then does it change nothing to read that header first."""
    places = (f"{folder}/{name}" for folder in search_folders(recipe)[0])
    return name == "torch/all.h" or {
        _opening_header(path) for path in places if os.path.exists(path)
    } == {"torch/all.h"}


def _suits(config: Config, command: Command, recipe: Recipe) -> bool:
    """The project alone decides, and not the machine or the list of Pythons."""
    has_other_start = any(name in (*PRE_INCLUDES, "-x") for name, _ in recipe.passes[-1])
    if command.family != "gcc" or config.lean_headers or recipe.shows_its_making or has_other_start:
        return False
    if re.search(_SWITCH, " ".join(recipe.arguments)):
        return False
    folder, suffix = os.path.dirname(command.source) or ".", os.path.splitext(command.source)[1]
    if suffix == ".c" or not (name := _opening_header(command.source)):
        return False
    alike = (f"{folder}/{one}" for one in os.listdir(folder) if one.endswith(suffix))
    count = sum(bool(_opening_header(path)) for path in alike)
    return count >= _FEWEST_FILES and _opens_with_all_of_torch(recipe, name)


def _names_the_extension(option: Option) -> bool:
    return "".join(spelled([option])).startswith("-DTORCH_EXTENSION_NAME=")


def _header(config: Config, compiler: Compiler, command: Command) -> CompileResult:
    """Its content is what GCC precompiled. Raises `Uncacheable`."""
    # One header serves all extensions. GCC sets it aside if it should ever mention this macro.
    options = tuple(one for one in command.options if not _names_the_extension(one))
    source = f"{config.work}/{ALL_OF_TORCH_HEADER}"
    command = command._replace(options=options, source=source, output="all.gch")
    recipe = make_recipe(config, compiler, command, Links(config))
    search = Search(config, recipe)
    if hit := search.find():
        return hit.result
    note_doing(config.work, "waiting for another job's compile")
    with locks.holding(f"{config.cache}/making/{digest_of(recipe.key, config.namespace)}"):
        if hit := search.find():
            return hit.result
        with scratch_folder(recipe):
            changes = recipe.watch()
            made = compile_object(config, command, recipe.with_flags("-x", "c++-header"))
            if made.status:
                raise Uncacheable
            entry = describe(config, recipe, made, changes=changes)
        store.write_entry(config.cache, entry, made.content)
        return made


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
