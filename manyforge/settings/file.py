"""Finding and reading the settings: a project's file, and the flags by the same rules."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from manyforge.errors import UsageError
from manyforge.logs import Masker
from manyforge.model.job import Selection
from manyforge.settings import misplaced
from manyforge.settings.model import Settings
from manyforge.toml_file import read_pyproject, read_toml

SETTINGS_FILE = "manyforge.toml"
MOST_PROBLEMS_SHOWN = 10
AXES = ("platform", "python", "cuda", "torch")


@dataclass(frozen=True)
class SettingsTable:
    """Where settings are written, and what stands there."""

    path: Path
    table: object


def check_project(project: Path) -> None:
    if not project.is_dir():
        problem = "is not a folder" if project.exists() else "does not exist"
        raise UsageError(
            f'the project "{project}" {problem}',
            next_step="name the folder that holds pyproject.toml or setup.py",
        )


def _find_sources(project: Path) -> list[SettingsTable]:
    """The places of a project that hold settings, the one that counts first."""
    sources = [_own_file(path) for path in settings_files(project)]
    pyproject = project / "pyproject.toml"
    if pyproject.is_file() and (table := _tool_table(read_toml(pyproject))) is not None:
        sources.append(SettingsTable(pyproject, table))
    return sources


def settings_files(project: Path) -> list[Path]:
    """Find manyforge.toml in any letter case, so that what counts on macOS counts on Linux."""
    found = (path for path in project.iterdir() if path.name.lower() == SETTINGS_FILE)
    return sorted(found, reverse=True)


def settings_place(project: Path) -> Path | None:
    """The file that has the project's settings, even if they are faulty."""
    places = settings_files(project) or [source.path for source in _find_sources(project)]
    return next(iter(places), None)


def read_settings(project: Path, config: Path | None) -> tuple[Settings, tuple[str, ...]]:
    """The settings, empty where there are none, and notices about them."""
    check_project(project)
    sources = [_own_file(config)] if config else _find_sources(project)
    notices = [] if config else _misplaced_in_pyproject(project)
    if not sources:
        return Settings.model_validate({}), tuple(notices)
    used, *unused = sources
    notices += (f"The settings in {other.path} are not used: {used.path} is." for other in unused)
    try:
        settings = validate(used.table, str(used.path))
    except UsageError as error:
        # A key that has slipped under [env] fails as an invalid variable, which explains little.
        slips = (f"{used.path}: {slip}\n       " for slip in misplaced.in_settings(used.table))
        raise UsageError("".join([*slips, error.cause]), next_step=error.next_step) from None
    notices += (f"In {used.path}, {slip}." for slip in misplaced.in_settings(used.table))
    return settings, tuple(notices)


def _misplaced_in_pyproject(project: Path) -> list[str]:
    slips = misplaced.in_pyproject(read_pyproject(project))
    return [f"In {project / 'pyproject.toml'}, {slip}." for slip in slips]


def validate(table: object, origin: str) -> Settings:
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        problems = [f"{origin}: {problem}" for problem in problems_of(error)]
    except RecursionError:
        problems = [f"{origin}: its tables are nested too deeply"]
    raise UsageError(
        "\n       ".join(problems[:MOST_PROBLEMS_SHOWN]),
        next_step="correct the settings; `manyforge schema` describes every key",
    )


def problems_of(error: ValidationError) -> list[str]:
    problems = []
    for found in error.errors():
        steps = (f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in found["loc"])
        place = "".join(steps).lstrip(".")
        message = "is missing" if found["type"] == "missing" else found["msg"]
        message = Masker().mask(message.removeprefix("Value error, "))
        problems.append(f"{place}: {message}" if place else message)
    return problems


def _own_file(path: Path) -> SettingsTable:
    document = read_toml(path)
    table = _tool_table(document)
    if table is not None and (len(document) == 1 or "project" in document):
        return SettingsTable(path, table)
    if path.name == "pyproject.toml":
        return SettingsTable(path, table or {})
    return SettingsTable(path, document)


def _tool_table(document: dict[str, Any]) -> object:
    tools = (tools for name, tools in document.items() if name.lower() == "tool")
    tables = (item for group in tools if isinstance(group, dict) for item in group.items())
    return next((table for name, table in tables if name.lower() == "manyforge"), None)


def read_flags(selection: Selection) -> Settings:
    """The axes, `gpu-archs`, `image` and `env`, as far as they were given."""
    said: dict[str, object] = {
        name: value
        for name in (*AXES, "rocm", "xpu", "gpu_archs", "image")
        if (value := getattr(selection, name))
    }
    said["env"] = dict(map(_assignment, selection.env))
    try:
        return Settings.model_validate(said)
    except ValidationError as error:
        problem = problems_of(error)[0]
        variable = "MANYFORGE_" + problem.partition(":")[0].upper().replace("-", "_")
        raise UsageError(
            f"--{problem}", next_step=f"correct that flag, or the variable {variable}"
        ) from None


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(
            f'--env: "{text}" has no value',
            next_step="write NAME=VALUE; to hand in a variable of the host, list it in `pass-env`",
        )
    return name, value
