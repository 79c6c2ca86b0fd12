"""Flags that several commands share, and their values understood or refused."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from manyforge.errors import UsageError


class EngineName(StrEnum):
    docker = "docker"
    local = "local"


Value = TypeVar("Value")


class GpuUse(StrEnum):
    auto = "auto"
    require = "require"
    off = "off"


class TextOrJson(StrEnum):
    text = "text"
    json = "json"


def flag(name: str, help: str, metavar: str | None = None, *also: str) -> Any:
    """`--name`, also read from `MANYFORGE_NAME` and then from the variables in `also`."""
    variable = "MANYFORGE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=[variable, *also])


Many = list[str] | None

Project = Annotated[
    Path, typer.Argument(help="The project's folder, or an sdist.", metavar="[PROJECT]")
]
Python = Annotated[Many, flag("python", "Interpreters, as 3.10 or cp310.", "VERSION")]
Config = Annotated[Path | None, flag("config", "Read the settings from this file.", "FILE")]
Output = Annotated[Path, flag("output", "The wheelhouse.", "DIR")]
Engine = Annotated[EngineName, flag("engine", "Where jobs run; local uses no containers.")]
Network = Annotated[str | None, flag("network", "The Docker network for containers.", "NAME")]
Gpu = Annotated[GpuUse, flag("gpu", "Whether validation uses a GPU.")]
CacheUrl = Annotated[str | None, flag("cache-url", "A shared cache: a folder or s3://.", "URL")]
CacheReadOnly = Annotated[bool, flag("cache-read-only", "Add nothing to the shared cache.")]
ImageRegistry = Annotated[
    str | None, flag("image-registry", "Load and save images in this repository.", "NAME")
]
Verbose = Annotated[bool, flag("verbose", "Stream the output of commands.")]
OlderThan = Annotated[
    str | None, flag("older-than", "Remove what was last used before then, as 7d.", "AGE")
]
Format = Annotated[TextOrJson, typer.Option(help="How to write the result.")]


def split_commas(values: Iterable[str] | None) -> tuple[str, ...]:
    """A flag may be repeated, or hold several values separated by commas."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(part for part in parts if part)


def parsed(flag: str, parse: Callable[[str], Value], text: str) -> Value:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}", next_step=f"correct {flag}") from error


def require_files(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir():
            raise UsageError(f'"{path}" is a folder', next_step=f"name its files: {path}/*.whl")
        if not path.is_file():
            raise UsageError(f'there is no file "{path}"', next_step="check the path")
