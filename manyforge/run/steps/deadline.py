"""The time by which a run's builds must end, so that a CI job hands on what it has compiled."""

import os
import time

from manyforge.errors import UsageError
from manyforge.model.results import Failure

_VARIABLE = "MANYFORGE_STOP_AT"
OUT_OF_TIME = Failure(
    cause=f"the run reached its time limit ({_VARIABLE})",
    next_step="run again: what was compiled is in the cache",
)


def seconds_left() -> float:
    value = os.environ.get(_VARIABLE)
    if value and not value.isdecimal():
        raise UsageError(
            f'{_VARIABLE} is "{value}"', next_step="give it in whole seconds since 1970"
        )
    return int(value) - time.time() if value else float("inf")
