"""What a source includes, as far as its text shows that without a preprocessor."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.config import Config
from manyforge.compilers.driver.command import PRE_INCLUDES, Command
from manyforge.compilers.torch.pruning import include_folders, torch_folder

INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"].*\n', re.MULTILINE)
_OF_TORCH = (b"ATen/", b"c10/", b"pybind11/", b"torch/")


def follow(
    first: Sequence[str], folders: Sequence[str], text_of: Callable[[str], bytes | None]
) -> dict[str, bytes]:
    """All that the files may include, whatever the conditions. `text_of` may pass one over."""
    texts, seen = {}, set(first)
    waiting = list(first)
    for path in waiting:  # grows meanwhile
        if (text := text_of(path)) is None:
            continue
        texts[path] = text
        for name in map(os.fsdecode, INCLUDE.findall(text + b"\n")):
            places = (os.path.join(folder, name) for folder in (os.path.dirname(path), *folders))
            found = os.path.normpath(next(filter(os.path.isfile, places), path))
            if found not in seen:
                seen.add(found)
                waiting.append(found)
    return texts


def _folders(command: Command) -> list[str]:
    return list(map(os.path.normpath, include_folders(command.options)))


def torch_of(command: Command) -> str | None:
    return torch_folder(_folders(command))


def own_files(config: Config, command: Command, torch: str) -> dict[str, bytes]:
    """The source and its headers, but not those of torch, CUDA and Python."""
    others = (f"{torch}/", "/usr/local/cuda", f"{config.python_include}/")
    forced = [value or "" for name, value in command.options if name in PRE_INCLUDES]
    return follow(
        [os.path.normpath(path) for path in (command.source, *forced) if os.path.isfile(path)],
        _folders(command),
        lambda path: None if path.startswith(others) else read_bytes(path),
    )


def seems_free_of_torch(config: Config, command: Command) -> bool:
    """Although the call has torch's headers on its path."""
    if torch := torch_of(command):
        with suppress(OSError):
            text = b"\n".join([*own_files(config, command, torch).values(), b""])
            return not any(name.startswith(_OF_TORCH) for name in INCLUDE.findall(text))
    return False
