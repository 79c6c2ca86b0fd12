"""Keys that stand under the wrong table, where they are valid TOML and mean something else."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from manyforge.settings.model import Settings, key_of
from manyforge.toml_file import table_at

_OPEN_TABLES = ("env", "config-settings")  # any key is valid in them
# No other tool has keys of these names.
_OURS_ALONE = {"gpu-archs", "cuda-libs", "cuda-runtime", "test-with", "ignore-checks"}
_OF_BUILD_SYSTEM = {"requires", "build-backend", "backend-path"}
_ALSO_OF_PROJECT = {"dependencies"}
_DEEPEST = 5
_MOVE = "move it above that table's header"


def _is_setting(name: str) -> bool:
    return name.islower() and key_of(name) in map(key_of, Settings.model_fields)


def _tables(table: object, path: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    if path.count(".") > _DEEPEST:
        return
    for entry in table if isinstance(table, list) else [table]:
        if isinstance(entry, dict):
            yield path, entry
            for name, value in entry.items():
                yield from _tables(value, f"{path}.{name}" if path else name or ".")


def in_settings(settings: object) -> Iterator[str]:
    for path, table in _tables(settings):
        if key_of(path.rpartition(".")[2].lower()) in _OPEN_TABLES:
            for name, value in table.items():
                if _is_setting(name) and not isinstance(value, dict):
                    yield f'"{name}" stands under [{path}], so it is not the setting; {_MOVE}'


def in_pyproject(document: Mapping[str, Any]) -> Iterator[str]:
    for path, table in _tables(document):
        if path.lower().startswith("tool.manyforge"):
            continue
        name = path.rpartition(".")[2].lower()
        is_near = path.count(".") < 2 and difflib.get_close_matches(
            name, ["manyforge"], cutoff=0.85
        )
        if is_near or (path in ("stage", "override", "exclude", "env") and table):
            own = "" if is_near else f".{path}"
            yield f"[{path}] is not read; manyforge's table is [tool.manyforge{own}]"
        elif not path.startswith(("stage.", "manyforge.")):
            yield from (
                f'"{key}" stands under [{path or "no table"}]; move it to [tool.manyforge]'
                for key, value in table.items()
                if not isinstance(value, dict) and _is_ours(key, path)
            )
    for key in table_at(document, "build-system").keys() - _OF_BUILD_SYSTEM:
        if not _is_ours(key, "build-system"):
            yield f'"{key}" stands under [build-system], where it means nothing'
    if "dependencies" in table_at(document, "project", "optional-dependencies"):
        yield f'"dependencies" stands under [project.optional-dependencies], as an extra; {_MOVE}'


def _is_ours(key: str, path: str) -> bool:
    if path in ("", "project", "build-system"):
        return _is_setting(key) and key not in _OF_BUILD_SYSTEM | _ALSO_OF_PROJECT
    return key_of(key) in _OURS_ALONE
