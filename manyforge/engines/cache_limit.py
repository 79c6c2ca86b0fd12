"""The size that the user allows each cache."""

import os

from manyforge.errors import UsageError
from manyforge.in_container.caches import LIMIT_VARIABLE
from manyforge.settings.values import parse_size

_VARIABLE = "MANYFORGE_CACHE_MAX_SIZE"


def chosen_limit() -> int | None:
    try:
        return parse_size(text) if (text := os.environ.get(_VARIABLE)) else None
    except ValueError as error:
        raise UsageError(f"{_VARIABLE}: {error}", next_step="correct it, or unset it") from None


def limit_variables() -> dict[str, str]:
    """The environment variables that hand the limit to a sandbox's commands."""
    return {} if (limit := chosen_limit()) is None else {LIMIT_VARIABLE: str(limit)}
