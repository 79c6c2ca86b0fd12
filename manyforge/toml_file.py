"""TOML files as editors save them."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from manyforge.errors import UsageError

MOST_BYTES = 1_000_000

_DEEPEST = 200
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
_HINTS = (
    (r"[\u2018\u2019\u201c\u201d]", 'replace the curly quotes by straight ones (")'),
    (r"[\u00a0\u200b\u202f\ufeff]", "replace the invisible character there by a plain space"),
    (r"^```", "delete the Markdown fences around the settings"),
    (r"=\s*(True|False|TRUE|FALSE)\s*$", "write true and false in lower case"),
    (r'"[^"]*\\[^"\\]', "put text that has backslashes in single quotes"),
    (r"""[=\[,]\s*(?!true|false)([A-Za-z]|\d+\.\d+[.+a-z])""", 'put text in quotes, as "2.5.1"'),
)


def read_toml(path: Path) -> dict[str, Any]:
    """Floats stay text, so that an unquoted 3.10 is not taken for 3.1."""
    text = _read_text(path)
    try:
        document = tomllib.loads(text, parse_float=str)
        _refuse_deep_tables(document)
        damaged = _UNREADABLE in text and _UNREADABLE in str(document)
    except (ValueError, RecursionError) as error:
        raise _syntax_error(path, text, error) from None
    if damaged:  # in a comment it does no harm
        line = text.count("\n", 0, text.index(_UNREADABLE)) + 1
        raise UsageError(f"{path}, line {line}: not UTF-8", next_step="save the file as UTF-8")
    return document


def read_pyproject(folder: Path) -> dict[str, Any]:
    path = folder / "pyproject.toml"
    return read_toml(path) if path.is_file() else {}


def build_system(pyproject: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The table [build-system] of the pyproject.toml in `folder`, refused as pip would."""
    table = pyproject.get("build-system", {})
    place = f"{folder / 'pyproject.toml'}: [build-system]"
    if not isinstance(table, dict):
        raise UsageError(f"{place} is not a table", next_step="write its header in single brackets")
    for key in ("requires", "backend-path"):
        value = table.get(key, [])
        if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
            example = json.dumps([value if isinstance(value, str) else "..."])
            raise UsageError(
                f"{place} {key} is not a list of texts", next_step=f"write {key} = {example}"
            )
    if not isinstance(table.get("build-backend", ""), str):
        raise UsageError(
            f"{place} build-backend is not a text",
            next_step='write it as in build-backend = "setuptools.build_meta"',
        )
    return table


def table_at(document: object, *names: str) -> dict[str, Any]:
    """The table under those names; empty where there is none."""
    for name in names:
        document = document.get(name) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def _refuse_deep_tables(document: dict[str, Any]) -> None:
    """A dotted key nests without the parser's recursion, and would overflow its readers'."""
    level: list[Any] = [document]
    for _ in range(_DEEPEST):
        tables = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in tables for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise RecursionError


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}", next_step="check the path and its permissions"
        ) from None
    if len(data) > MOST_BYTES:
        raise UsageError(
            f"{path} is larger than the limit of 1 MB",
            next_step="check that it is the right file; long scripts belong in files of their own",
        )
    text = data.decode(json.detect_encoding(data), "replace")
    return re.sub(r"\r+\n|\r", "\n", text).removesuffix("\x1a")  # as old editors end them


def _syntax_error(path: Path, text: str, error: Exception) -> UsageError:
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    place = re.search(r"at line (\d+)", reason)
    line = text.split("\n")[int(place[1]) - 1][:1000] if place else ""
    if "overwrite" in reason or "twice" in reason:
        return UsageError(
            f"{path} is not valid TOML: {reason}", next_step="give each key and table only once"
        )
    hints = (hint for pattern, hint in _HINTS if re.search(pattern, line))
    # A line may hold a URL with a password.
    shown = f": {line.strip()}" if line.isprintable() and line and "@" not in line else ""
    return UsageError(
        f"{path} is not valid TOML: {reason}{shown}",
        next_step=next(hints, "correct the file at that place"),
    )
