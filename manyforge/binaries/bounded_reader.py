"""Bounded reads from a binary file whose offsets and sizes cannot be trusted."""

import os
import struct
from typing import IO, Any, NamedTuple

_MAX_READ = 128 << 20


class BadBinary(Exception):
    """The message says what is wrong, as a clause about the file."""


class BoundedReader(NamedTuple):
    """A stretch of a stream, which no read can leave."""

    stream: IO[bytes]
    start: int
    size: int

    @classmethod
    def whole(cls, stream: IO[bytes]) -> "BoundedReader":
        return cls(stream, 0, stream.seek(0, os.SEEK_END))

    def part(self, offset: int, size: int, what: str) -> "BoundedReader":
        if min(offset, size) < 0 or offset + size > self.size:
            raise BadBinary(f"{what} is cut off")
        return BoundedReader(self.stream, self.start + offset, size)

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.stream.seek(self.part(offset, size, what).start)
        if size > _MAX_READ:
            raise BadBinary(f"{what} claims a size of {size:,} bytes")
        return self.stream.read(size)

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size), "the start")

    def skip_zeros(self, offset: int) -> int:
        """Where the padding that starts at `offset` ends."""
        step = 16
        while block := self.read(offset, min(step, self.size - offset), "the padding"):
            rest = block.lstrip(b"\0")
            offset += len(block) - len(rest)
            if rest:
                break
            step = 1 << 16
        return offset

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))
