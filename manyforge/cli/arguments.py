"""Values of the command line, understood or refused."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from manyforge.errors import UsageError

Value = TypeVar("Value")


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
