"""Host functions' bodies, which go round cudafe++ to the host compiler.

cudafe++ parses a file only to write it again without CUDA's syntax, and these bodies have none.
"""

import marshal
import re
from bisect import bisect

from manyforge.compilers.cache.digests import read_bytes

_STAND_IN = re.compile(rb'throw \(?"manyforge body (\d+)"\)?;')
_NAMED_MARKER = re.compile(rb'\n# \d+ "([^\n]*)"(?: [12])?([ \d]*)')


def stand_in(number: int) -> bytes:
    """No device code may throw, so cicc fails if another declaration has made the function that."""
    return b'throw "manyforge body %d";' % number


class Markers:
    """The lines that tell a compiler that it is at some place of a text again."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self.named = list(_NAMED_MARKER.finditer(text))  # cudafe++ names no file twice in a row

    def at(self, place: int) -> bytes:
        text = self._text
        file = self.named[bisect(self.named, place, key=re.Match.start) - 1]
        start = text.rfind(b"\n# ", 0, place)
        end = text.index(b"\n", start + 1)
        line = int(text[start:end].split()[1]) + text.count(b"\n", end + 1, place)
        return b'\n# %d "%s"%s\n' % (line, file[1], file[2])


def can_go_round(body: bytes) -> bool:
    return b"#pragma" not in body and b"((host))" not in body


def set_aside(bodies: list[bytes], source: str) -> None:
    with open(f"{source}.bodies", "wb") as stream:
        marshal.dump(bodies, stream)


def main(source: str, generated: str) -> None:
    """Put them into what cudafe++ has made of `source`."""
    bodies, text = marshal.loads(read_bytes(f"{source}.bodies")), read_bytes(generated)
    markers = Markers(text)
    text, count = _STAND_IN.subn(lambda one: bodies[int(one[1])] + markers.at(one.end()), text)
    if count != len(bodies):
        raise SystemExit(f"cudafe++ has kept the places of {count} of {len(bodies)} bodies")
    with open(generated, "wb") as stream:
        stream.write(text)
