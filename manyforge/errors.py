"""Errors that the user can act on. The command line prints them, once, without a traceback."""

from collections.abc import Sequence
from functools import partial
from typing import Any


class ForgeError(Exception):
    """A job, a check or an upload failed."""

    exit_code = 1

    def __init__(self, cause: str, *, next_step: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.next_step = next_step

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors travel back from cluster workers, and pickle cannot pass keywords by itself.
        return partial(type(self), next_step=self.next_step), (self.cause,)


class UsageError(ForgeError):
    """A flag, a setting or an input file is wrong."""

    exit_code = 2


class UnfitEnvironment(ForgeError):
    """The machine cannot do the work: no daemon, no disk, no network."""

    exit_code = 3


class SandboxLost(UnfitEnvironment):
    """The sandbox, or the connection to it, went away. Another try may well succeed."""


class LinkedFileWritten(SandboxLost):
    """A build was ended, since a file that it shares with the download cache was to be changed."""


class Cancelled(Exception):
    """The engine was closed: the run is ending."""


def some_of(names: Sequence[str], shown: int = 5) -> str:
    """List names for a message, as `a, b and 7 more`."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more
