"""The check of a file's size."""

import heapq

from manyforge.checks.expected import Expected
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.plan.job import DEFAULT_MAX_SIZE

_SHOWN = 3


def size(subject: Subject, expected: Expected) -> Faults:
    limit = DEFAULT_MAX_SIZE if expected.max_size is None else expected.max_size
    if subject.size <= limit:
        return
    sizes = {path: member.packed or member.size for path, member in subject.members.items()}
    largest = heapq.nlargest(_SHOWN, sizes, key=sizes.__getitem__)
    listed = ", ".join(f"{path} ({_readable(sizes[path])})" for path in largest)
    # Only one who names a limit is known to have a destination that enforces it.
    yield (warning if expected.max_size is None else error)(
        "",
        f"is {_readable(subject.size)}, which is {_readable(subject.size - limit)} over the limit"
        f" of {_readable(limit)}" + (f"; the largest members are {listed}" if listed else ""),
    )


def _readable(count: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= factor:
            return f"{count / factor:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} bytes"
