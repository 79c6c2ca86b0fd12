"""Markdown in which names, messages and compiler output stay text."""

import re
from collections.abc import Iterable, Sequence

from manyforge.logs import plain_text

# An underscore inside a word starts no emphasis, and names are easier to search for without `\`.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def text(value: str) -> str:
    """Escape `value` as one line, for a table's cell or a list's item."""
    line = " ".join(plain_text(value).split())
    line = _SPECIAL.sub(r"\\\g<0>", line)
    return _LIST_NUMBER.sub(r"\1\\\2", line).translate(_ENTITIES)


def block(value: str) -> str:
    value = plain_text(value)
    longest = max(map(len, re.findall("`+", value)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}text\n{value.rstrip()}\n{fence}"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table, or nothing if there is no row."""
    body = [[text(cell) for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
