"""Results go to standard output; progress and diagnostics go to standard error."""

import json
import sys
from collections.abc import Mapping


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_error(cause: str, next_step: str) -> None:
    note(f"error: {cause}")
    if next_step:
        note(f"  next: {next_step}")


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"format": 1, **document}, indent=2))
