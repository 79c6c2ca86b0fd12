"""The bodies of functions that only the host can run, which only its compiler needs to read."""

import re
from collections.abc import Container, Iterator
from typing import Literal

from manyforge.compilers.torch.declarations import Declaration, last_block, members, outline
from manyforge.compilers.torch.forms import defines_class, defines_function

Reader = Literal["gcc", "cudafe++", "cicc"]  # of a pruned text
Span = tuple[int, int]

# A compiler needs the body of such a function for a type or a value. A template may be handed
# something that launches a kernel.
_NEEDED_BY_CALLERS = re.compile(rb"\b(?:auto|constexpr|consteval)\b|\btemplate\s*<(?!\s*>)")
_FOR_THE_DEVICE = re.compile(rb"\(\(device\)\)")


def host_bodies(one: Declaration, code: bytes, but: Container[Declaration] = ()) -> Iterator[Span]:
    """What is between the braces of a function, or of a class's functions other than `but`."""
    if b"{" not in one.head or _NEEDED_BY_CALLERS.search(one.head):
        return
    if defines_class(shape := outline(one.head)):
        for member in members(one, code):
            yield from () if member in but else host_bodies(member, code)
    elif defines_function(shape) and not _FOR_THE_DEVICE.search(code, one.start, one.end):
        yield last_block(one, code)
