"""Preprocessed C++ as a list of its declarations."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Namespace = tuple[bytes, ...]  # without the inline and anonymous ones, whose names show through
OPERATOR = b"operator"  # stands for the name of any operator
WORD = re.compile(rb"[A-Za-z_]\w*")

_BRACE = re.compile(rb"[{}]")
_STOP = re.compile(rb"[{;]")
_NO_SPACE = re.compile(rb"\S")
_ACCESS = re.compile(rb"(?:public|protected|private)\s*:")
_OPENING = re.compile(rb"(inline\s+)?namespace\b([^;={]*)\{|extern\s*\{")
_PART = re.compile(rb"(inline )?\b(?!inline\b)(\w+)")  # of a namespace's name
# After a closing brace, no new declaration begins with one of these.
_GOES_ON = re.compile(rb"\s*(?:[^\w\s\[:]|:[^:])")

_OPERATOR_NAME = re.compile(rb"\boperator\b\s*(?:\(\s*\)|,|[^\w\s(,)]+|[^(,);]*)")
_NO_BRACKETS = re.compile(rb"\s[<>]=\s|\s<<\s")
_PARENTHESES, _ANGLES = re.compile(rb"\([^()]*\)"), re.compile(rb"<[^<>]*>")
_ATTRIBUTE = re.compile(rb"\b(?:__attribute__|alignas|noexcept|throw)\s*@|\[\[.*?\]\]", re.S)


class Declaration(NamedTuple):
    start: int
    end: int
    namespace: Namespace
    head: bytes  # its text, less what is between braces
    is_private: bool  # in an anonymous namespace


def _closing_braces(code: bytes) -> dict[int, int]:
    opened, closing = [], {}
    for brace in _BRACE.finditer(code):
        if brace[0] == b"{":
            opened.append(brace.start())
        elif opened:
            closing[opened.pop()] = brace.start()
    return closing | dict.fromkeys(opened, len(code))


def _one_from(code: bytes, closing: Mapping[int, int], start: int, end: int) -> tuple[int, bytes]:
    """Its end and its head. Two declarations are never taken for one, but one may be cut in two."""
    at, head = start, b""
    while stop := _STOP.search(code, at, end):
        head += code[at : stop.end()]
        if stop[0] == b";":
            return stop.end(), head
        at, head = closing[stop.start()] + 1, head + b"}"
        if not _GOES_ON.match(code, at, end):
            return at, head
    return end, head + code[at:end]


def declarations(code: bytes) -> Iterator[Declaration]:
    """Those at the top and in namespaces. `code` has blanks for its literals and directives."""
    closing = _closing_braces(code)
    inline: set[tuple[Namespace, bytes]] = set()  # such a one may be opened again without the word

    def within(at: int, end: int, namespace: Namespace, is_private: bool) -> Iterator[Declaration]:
        while first := _NO_SPACE.search(code, at, end):
            if opening := _OPENING.match(code, first.start()):
                names = outline(opening[2] or b"")
                inner = namespace
                for is_inline, name in _PART.findall(b"inline " * bool(opening[1]) + names):
                    inline.update([(inner, name)] if is_inline else [])
                    inner = inner if (inner, name) in inline else (*inner, name)
                is_anonymous = opening[2] is not None and not names
                at = closing[opening.end() - 1] + 1
                yield from within(opening.end(), at - 1, inner, is_private or is_anonymous)
            elif access := _ACCESS.match(code, first.start()):
                at = access.end()
            else:
                at, head = _one_from(code, closing, first.start(), end)
                yield Declaration(first.start(), at, namespace, head, is_private)

    return within(0, len(code), (), False)


def members(of: Declaration, code: bytes) -> Iterator[Declaration]:
    """Those of a class, with its namespace. It has none here if its head has more braces."""
    start, end = code.find(b"{", of.start, of.end) + 1, code.rfind(b"}", of.start, of.end)
    for member in declarations(code[start:end]) if of.head.count(b"{") == 1 else ():
        yield of._replace(start=start + member.start, end=start + member.end, head=member.head)


def last_block(of: Declaration, code: bytes) -> tuple[int, int]:
    """The span inside its last pair of braces."""
    closing = _closing_braces(code[of.start : of.end])
    opening = max(closing, key=closing.__getitem__)
    return of.start + opening + 1, of.start + closing[opening]


def tight(text: bytes) -> bytes:
    """With single spaces, and none in a qualified name."""
    text = b" ".join(text.split()).replace(b" ::", b"::").replace(b":: ", b"::")
    return text.replace(b"::template ", b"::")


def _collapsed(brackets: re.Pattern[bytes], mark: bytes, text: bytes) -> bytes:
    count = 1
    while count:
        text, count = brackets.subn(mark, text)
    return text


def outline(head: bytes) -> bytes:
    """With `@` for parentheses, `%` for angle brackets, `^` for `->` and no attributes."""
    if OPERATOR in head:
        head = _OPERATOR_NAME.sub(OPERATOR, head)
    head = _ATTRIBUTE.sub(b" ", _collapsed(_PARENTHESES, b"@", head))
    if b"decltype" in head:
        head = re.sub(rb"\bdecltype\s*@", b"auto ", head)
    if b">" in head:
        head = _collapsed(_ANGLES, b"%", _NO_BRACKETS.sub(b" ", head.replace(b"->", b"^")))
    return b" ".join(head.split())
