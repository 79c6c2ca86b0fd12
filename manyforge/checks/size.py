"""The check of a file's size."""

import heapq

from rich.filesize import decimal

from manyforge.checks.expected import Expected
from manyforge.checks.subject import Faults, Subject, error, warning
from manyforge.model.job import DEFAULT_MAX_SIZE

_SHOWN = 3


def size(subject: Subject, expected: Expected) -> Faults:
    limit = DEFAULT_MAX_SIZE if expected.max_size is None else expected.max_size
    if subject.size <= limit:
        return
    sizes = {path: member.packed or member.size for path, member in subject.members.items()}
    largest = heapq.nlargest(_SHOWN, sizes, key=sizes.__getitem__)
    listed = ", ".join(f"{path} ({decimal(sizes[path])})" for path in largest)
    # Only one who names a limit is known to have a destination that enforces it.
    yield (warning if expected.max_size is None else error)(
        "",
        f"is {decimal(subject.size)}, which is {decimal(subject.size - limit)} over the limit"
        f" of {decimal(limit)}" + (f"; the largest members are {listed}" if listed else ""),
    )
