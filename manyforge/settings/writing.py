"""Settings as the lines of a file."""

from typing import Any

import tomlkit


def toml_line(key: str, value: object) -> str:
    return f"{tomlkit.key(key).as_string()} = {_toml(value)}"


def _toml(value: Any) -> str:
    """Lay out tables and lists as the manual does: on one line, with spaces inside braces."""
    if isinstance(value, dict):
        return "{ " + ", ".join(toml_line(key, item) for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return str(tomlkit.item(value).as_string())


def printable(line: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in line)
