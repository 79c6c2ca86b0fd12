"""Settings that were read from a project's own files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Guess:
    """A patch of settings, with its reason. A plan applies and prints it, and `init` writes it."""

    stage: str
    settings: Mapping[str, object]  # as a settings file would have them
    reason: str
    file: str  # relative to the folder that a job copies
    line: int
    applied: bool = True  # False: the user must decide, and write it
    stops_run: bool = False  # without it, the build is sure to end in a rejected wheel
    implied: Mapping[str, object] = field(default_factory=dict)  # part of the patch, not printed
    for_every_job: bool = True  # False: only some jobs of the stage have it


def merged(patches: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge patches of settings. Different values for one key add up, to a table or a list."""
    settings: dict[str, Any] = {}
    for patch in patches:
        for key, value in patch.items():
            earlier = settings.get(key)
            if not earlier or earlier == value:
                settings[key] = value
            elif isinstance(earlier, dict):
                settings[key] = earlier | value
            else:
                settings[key] = [*_as_list(earlier), *_as_list(value)]
    return settings


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
