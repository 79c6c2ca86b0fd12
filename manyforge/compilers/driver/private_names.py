"""Keep the anonymous namespaces of two objects apart, where one source is compiled in two ways.

nvcc gives such a namespace a name, and its members weak symbols, so a link would merge two of one
name. That name must not depend on the flags, or no pass could be used again under others. So the
host's symbols get their own part of it afterwards. Device code needs none: each object has its own.
"""

import io
import os

from manyforge.binaries.bounded_reader import BoundedReader
from manyforge.binaries.elf_layout import read_layout
from manyforge.compilers.cache.digests import digest_of, read_bytes
from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.driver.command import NotUnderstood
from manyforge.compilers.patterns import pattern

# nvcc's checksum of the source's path
_CHECKSUM = pattern(rb"(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}(?=_\d)")
_STRING_TABLE = 3
_NAME_OF_A_TYPE = b".rodata._ZTS"  # `typeid` compares these


def refuse_unknown_names(recipe: Recipe) -> None:
    """Call this after a real compile. Raises `NotUnderstood`."""
    for name in os.listdir(recipe.scratch) if recipe.has_common_name else ():
        path = f"{recipe.scratch}/{name}"
        if name.endswith(".module_id") and not _CHECKSUM.match(b"_GLOBAL__N_" + read_bytes(path)):
            raise NotUnderstood


def with_own_names(recipe: Recipe, content: bytes) -> bytes:
    """`content` may be fresh, or have the names of other flags."""
    if not (recipe.has_common_name and _CHECKSUM.search(content)):
        return content
    own = digest_of(recipe.scratch, os.path.realpath(recipe.source))[:8].encode()
    layout, renamed = read_layout(BoundedReader.whole(io.BytesIO(content))), bytearray(content)
    names = layout.sections[layout.names_index].offset
    for section in layout.sections:
        if section.type == _STRING_TABLE or content.startswith(
            _NAME_OF_A_TYPE, names + section.name
        ):
            place = slice(section.offset, section.offset + section.size)
            renamed[place] = _CHECKSUM.sub(rb"\g<1>" + own, content[place])
    return bytes(renamed)
