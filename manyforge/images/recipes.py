"""The scripts that make the layers."""

from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


@cache
def recipe_text(name: str) -> bytes:
    installed = _PACKAGE / "dockerfiles"
    folder = installed if installed.is_dir() else _PACKAGE.parent / "dockerfiles"
    return (folder / name).read_bytes()
