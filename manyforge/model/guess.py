"""Settings that were read from a project's own files."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Guess:
    stage: str
    settings: Mapping[str, object]  # as a settings file would have them
    reason: str
    file: str  # from the top of what a job copies
    line: int
    applied: bool = True  # False: the user must decide, and write it
    stops_run: bool = False  # without it, the build is sure to end in a rejected wheel
