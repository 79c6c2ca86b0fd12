"""The end of a job's log, for showing in a report or a terminal."""

import os
from pathlib import Path

from manyforge.logs import plain_text

_WIDEST = 400  # a compiler's command line can fill a screen


def last_lines(log: Path, count: int) -> list[str]:
    """Return nothing for a missing log, or for a link, which could lead to any file."""
    if log.is_symlink() or not log.is_file():
        return []
    with log.open("rb") as stream:
        start = stream.seek(max(0, stream.seek(0, os.SEEK_END) - count * 5000))
        lines = plain_text(stream.read().decode(errors="replace")).splitlines()
    whole = lines[1:] if start else lines
    return [line if len(line) <= _WIDEST else f"{line[:_WIDEST]} ..." for line in whole[-count:]]
