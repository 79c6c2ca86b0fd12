"""A preprocessed file, less the declarations of torch that nothing in it can reach.

All else stays as it is and where it is. docs/compile-once.md says why the meaning stays too.
"""

import os
import re
from bisect import bisect
from collections.abc import Iterator

from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.cache.memos import keep_memos
from manyforge.compilers.sharing import ctext
from manyforge.compilers.torch import detour
from manyforge.compilers.torch.bodies import Reader
from manyforge.compilers.torch.declarations import Declaration, declarations
from manyforge.compilers.torch.reach import Reach

# A friend declaration may name such a class, and it needs nothing itself.
_FORWARD = re.compile(
    rb"(?:template\s*<(?:\s*(?:class|typename)\b[\s.]*\w*\s*,?)*>)?\s*(?:class|struct)\s+\w+\s*;"
)
# These pragmas are about the code that follows them, and go with it.
_OF_NEXT = rb"#pragma (?:nv_exec_check_disable|hd_warning_disable|(?:GCC )?(?:unroll|ivdep)|omp)"
_SPACE = re.compile(rb"\s+")
_CODE_LINE = re.compile(rb"\n(?:[^#\n]|%s)[^\n]*" % _OF_NEXT)


def _pragmas(text: bytes, code: bytes) -> dict[int, int]:
    """The place of each pragma, by that of the code after it. Line markers may stand between."""
    spaces = (_SPACE.match(code, pragma.start()) for pragma in re.finditer(b"\n#pragma", text))
    return {space.end(): space.start() for space in spaces if space}


def _gaps(
    text: bytes, markers: detour.Markers, torch: bytes, reader: Reader
) -> Iterator[tuple[int, int, bool]]:
    """The spans to leave out, each with the pragma before it, and whether it is a body."""
    code = ctext.blanked(text)
    changes, is_inside = [], False  # where the text enters and leaves torch's files
    for marker in markers.named:
        if marker[1].startswith(torch) != is_inside:
            changes.append(marker.start())
            is_inside = not is_inside
    library: list[Declaration] = []
    others: list[Declaration] = []
    for one in declarations(code):
        before = bisect(changes, one.start)
        is_torchs = before % 2 and before == bisect(changes, one.end - 1)
        (library if is_torchs else others).append(one)
    reach = Reach(code, library, others, reader)
    pragmas = _pragmas(text, code)
    for one in reach.unreached():
        if not _FORWARD.fullmatch(one.head):
            yield pragmas.get(one.start, one.start), one.end, False
    for bodies in reach.host_bodies.values():
        yield from ((start, end, True) for start, end in bodies)


def _emptied(part: bytes) -> bytes:
    """Its line markers and line ends stay, and so does the column of what follows it."""
    first, end, rest = part.partition(b"\n")
    return _CODE_LINE.sub(b"\n", end + rest) + b" " * len((rest or first).rpartition(b"\n")[2])


def pruned(text: bytes, torch: str, reader: Reader = "gcc") -> tuple[bytes, list[bytes]]:
    """`torch` is its include folder, as the line markers spell it. Bodies are returned apart."""
    parts: list[bytes] = []
    bodies: list[bytes] = []
    at, markers = 0, detour.Markers(text)
    for start, end, is_body in sorted(_gaps(text, markers, os.fsencode(f"{torch}/"), reader)):
        goes_round = is_body and reader == "cudafe++"
        if goes_round and not detour.can_go_round(text[start:end]):
            continue
        stand_in = detour.stand_in(len(bodies)) if is_body else b""
        parts += (text[at:start], stand_in, _emptied(text[start:end]))
        bodies += [markers.at(start) + text[start:end]] if goes_round else []
        at = end
    return b"".join([*parts, text[at:]]), bodies


def main(torch: str, reader: Reader, source: str, target: str) -> None:
    text, bodies = pruned(read_bytes(source), torch, reader)
    with open(target, "wb") as stream:
        stream.write(text)
    if reader == "cudafe++":
        detour.set_aside(bodies, source)
    keep_memos()
    os._exit(0)  # sooner than Python would, which frees each object
