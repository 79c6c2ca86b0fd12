"""cibuildwheel's keys, one by one, as ours."""

import re
import shlex
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from manyforge.settings.fields import as_list, text
from manyforge.settings.file import problems_of
from manyforge.settings.model import Options

Report = Callable[[str], None]

_PACKAGE_MANAGER = re.compile(r"\b(yum|dnf|apt|apt-get|apk)(-config-manager)?\s")
_USUAL_REPAIR = {"auditwheel", "repair", "-w", "--wheel-dir", "{dest_dir}", "{wheel}"}
_ADVICE = {
    "before-test": "use `test-requires` and `test-packages`, or put it first in `test`",
    "build-frontend": "manyforge calls the build back end itself",
    "build-verbosity": "each job's log is kept whole, and --verbose streams it",
    "container-engine": "manyforge uses the daemon that the docker command would",
    "dependency-versions": "pin versions in `requires`",
    "test-environment": "set the variables at the start of `test`",
    "test-skip": 'use an [[override]] with test = ""',
}


def translate(table: dict[str, Any], *, has_image: bool, report: Report) -> dict[str, Any]:
    """Translate the keys of `table`. `report` gets a line for whatever is not carried over."""
    carried = {}
    for name, value in table.items():

        def skip(reason: str, name: str = name) -> None:
            report(f"{name}: {reason}")

        if name not in _KEYS:
            if name != "test-sources":
                skip(_ADVICE.get(name, "manyforge has no such setting"))
            continue
        key, convert = _KEYS[name]
        try:
            ours = convert(value, skip)
            if key in ("before-all", "before-build") and not has_image:
                ours = _without_package_managers(ours, skip)
            if key == "test" and ours and table.get("test-sources"):
                sources = shlex.join(_words(table["test-sources"], skip))
                ours.insert(0, f'(cd {{project}} && cp -r --parents -- {sources} "$OLDPWD")')
            Options.model_validate({key: ours})
        except ValidationError as error:
            skip(problems_of(error)[0].removeprefix(f"{key}: "))
        except ValueError as error:
            skip(str(error))
        else:
            carried[key] = ours
    return carried


def our_key(name: str) -> str | None:
    return _KEYS[name][0] if name in _KEYS else None


def _words(value: object, _skip: Report) -> list[str]:
    return shlex.split(value) if isinstance(value, str) else list(map(text, as_list(value)))


def _names(value: object, skip: Report) -> list[str]:
    return [name for word in _words(value, skip) for name in word.split(",") if name]


def _commands(value: object, _skip: Report) -> list[str]:
    commands = [text(line).strip().replace("{package}", "{project}") for line in as_list(value)]
    if any("{wheel}" in command for command in commands):
        raise ValueError("there is no {wheel}; the test runs with the wheel installed")
    return list(filter(None, commands))


def _without_package_managers(commands: list[str], skip: Report) -> list[str]:
    kept = [command for command in commands if not _PACKAGE_MANAGER.search(command)]
    if len(kept) < len(commands):
        skip(
            "the commands that call yum, dnf, apt or apk, which the default image lacks; "
            "CUDA is supplied, and `packages` installs the rest from conda-forge"
        )
    return kept


def _pairs(value: object, skip: Report) -> list[tuple[str, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return [word.partition("=")[::2] for word in _words(value, skip)]


def _environment(value: object, skip: Report) -> dict[str, Any]:
    if isinstance(value, str) and re.search(r"\$\(|`", value):
        raise ValueError("it runs a command, and values in `env` are plain text")
    variables = {}
    for name, setting in _pairs(value, skip):
        if re.search(r"[$`]", str(setting)):
            skip(f"{name} is expanded by a shell, and values in `env` are plain text")
        else:
            variables[name] = setting
    return variables


def _config_settings(value: object, skip: Report) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, setting in _pairs(value, skip):
        settings[name] = [*as_list(settings[name]), setting] if name in settings else setting
    return settings


def _requirements(value: object, skip: Report) -> list[str]:
    words = _words(value, skip)
    if any(word.startswith("-") for word in words):
        raise ValueError("it has options for pip; list the requirements themselves")
    return words


def _repair_excludes(value: object, skip: Report) -> list[str]:
    command = " ".join(shlex.split(" ".join(map(text, as_list(value))).replace("\\\n", " ")))
    exclude = r"--exclude[ =](\S+)"
    if not command or set(re.sub(exclude, "", command).split()) - _USUAL_REPAIR:
        skip("all but --exclude, since manyforge always runs auditwheel itself")
    return re.findall(exclude, command)


_KEYS: dict[str, tuple[str, Callable[[object, Report], Any]]] = {
    "environment": ("env", _environment),
    "environment-pass": ("pass-env", _words),
    "before-all": ("before-all", _commands),
    "before-build": ("before-build", _commands),
    "config-settings": ("config-settings", _config_settings),
    "repair-wheel-command": ("repair-exclude", _repair_excludes),
    "test-command": ("test", _commands),
    "test-requires": ("test-requires", _requirements),
    "test-extras": ("test-extras", _names),
    "test-groups": ("test-groups", _names),
}
