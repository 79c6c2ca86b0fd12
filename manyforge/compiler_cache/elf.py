"""The names of an object file's symbols. pyelftools takes longer to import than a cache hit."""

import struct

_SYMBOL_TABLE = 2


def symbol_names(content: bytes) -> list[bytes] | None:
    """None unless this is a 64-bit little-endian ELF file with a symbol table."""
    if not content.startswith(b"\x7fELF\x02\x01"):
        return None
    (table,) = struct.unpack_from("<Q", content, 0x28)
    width, count = struct.unpack_from("<HH", content, 0x3A)

    def section(index: int) -> tuple[int, ...]:
        """Type, offset, size and link."""
        return struct.unpack_from("<4xI16xQQI", content, table + index * width)

    for index in range(count or section(0)[2]):
        kind, offset, size, link = section(index)
        if kind == _SYMBOL_TABLE:
            starts = struct.iter_unpack("<I20x", content[offset : offset + size])
            strings = section(link)[1]
            return [
                content[strings + start : content.index(b"\0", strings + start)]
                for (start,) in starts
            ]
    return None
