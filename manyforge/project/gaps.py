"""What the reader could not read. Any part of it may note that, and a plan tells the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_gaps: ContextVar[list[str]] = ContextVar("gaps")


def note_gap(place: str, reason: str) -> None:
    """`reason` goes on from the place, as "is larger than 4 MB"."""
    _gaps.get([]).append(f"{place} {reason}")


@contextmanager
def collecting_gaps() -> Iterator[list[str]]:
    token = _gaps.set([])
    try:
        yield _gaps.get()
    finally:
        _gaps.reset(token)
