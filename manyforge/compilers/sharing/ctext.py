"""Just enough reading of C and C++ text."""

import os
import re
from collections.abc import Iterator
from functools import cache

from manyforge.compilers.cache.memos import remembered
from manyforge.compilers.patterns import pattern

_LITERAL = (
    rb'R"(?:(?<!\wR")|(?<=\b[uUL]R")|(?<=\bu8R"))(?P<fence>[^\s()\\"]{0,16})\((?s:.*?)\)(?P=fence)"'
    rb'|"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
    rb"|'(?:(?<![0-9A-Fa-f]')|(?!\w))(?:\\.[^'\n]{0,9}|[^'\\\n])'"
)
_COMMENT_OR_LITERAL = pattern(rb"//[^\n]*|/\*(?s:.*?)\*/|" + _LITERAL)
_DIRECTIVE_OR_LITERAL = pattern(rb"#(?<![^\n]#)[^\n]*(?:\n+#[^\n]*)*+|" + _LITERAL)
_DIRECTIVE = pattern(rb"#[ \t\f\v]*((?:include|import|if|elif|define|undef|embed|/\*)[^\n]*)")
_HEADER_NAME = pattern(r'<([^<>\n\0"]{1,300})>|"([^"\n\0]{1,300})"')
_MARKER = pattern(rb'\n# \d+ "([^\n]*)"((?: \d)*)(?=\n)')
_ENTERING = pattern(rb'\n# \d+ "([^\n]*)" 1(?: \d)*(?=\n)')
# Line ends, digraphs and trigraphs.
_OTHER_SPELLINGS = (
    (b"\r\n", b"\n"),
    (b"\r", b"\n"),
    (b"%:", b"#"),
    (b"??=", b"#"),
    (b"??/", b"\\"),
)
_PLAIN_DIRECTIVE = pattern(
    rb'\n[ \t]*#[ \t]*(?:endif|define[ \t]+\w+[ \t](?:[\w \t.+-]|"[^"\\\n]*")*)(?![^\n])'
)
_STRUCTURE = pattern(rb"\(\s*\*\s*\w+\s*\)|\w+|[{}();]")


@cache
def blanking(*, but: bytes) -> bytes:
    """A table for `translate`. It leaves the bytes that the pattern `but` matches."""
    kept = re.findall(but, bytes(range(256)))
    return bytes(byte if bytes([byte]) in kept else ord(" ") for byte in range(256))


def _spliced(text: bytes) -> bytes:
    return re.sub(rb"\\[ \t\r]*\n", b"", text) if b"\\" in text else text


def without_comments(text: bytes) -> bytes:
    return _COMMENT_OR_LITERAL.sub(
        lambda found: b" " if found[0][:1] == b"/" else found[0], _spliced(text)
    )


def bare_code(text: bytes) -> bytes:
    """Without comments, strings and characters."""
    return _COMMENT_OR_LITERAL.sub(b" ", _spliced(text))


def blanked(preprocessed: bytes) -> bytes:
    """With as many spaces in place of each string, character and directive."""
    return _DIRECTIVE_OR_LITERAL.sub(lambda found: b" " * len(found[0]), preprocessed)


def layout(text: bytes) -> bytes:
    """What a compiler may learn of a file beside its preprocessed text: where its code stands.

    Without the text of comments, except for those that tell GCC of a `case` that falls through, and
    without the macros that stand for a plain value.
    """

    def blank(found: re.Match[bytes]) -> bytes:
        is_comment = found[0][:1] == b"/" and b"fall" not in found[0].lower()
        return found[0].translate(blanking(but=rb"[\t\r\n]")) if is_comment else found[0]

    lines = _COMMENT_OR_LITERAL.sub(blank, text).split(b"\n")
    return _PLAIN_DIRECTIVE.sub(b"\n", b"\n".join([b"", *map(bytes.rstrip, lines)])).rstrip()


def words(text: bytes) -> set[str]:
    return set(text.translate(blanking(but=rb"\w")).decode().split())


@cache  # describing an object asks three times about each of torch's headers
@remembered
def directives(text: bytes) -> bytes:
    """The lines that can name a header or a macro, less their `#`; perhaps a few more."""
    for other_spelling, usual in _OTHER_SPELLINGS:
        text = text.replace(other_spelling, usual)
    lines = b"\n".join(_DIRECTIVE.findall(_spliced(text)))
    if b"/*" not in lines:
        return lines
    lines = re.sub(rb"/\*.*?\*/", b" ", lines)
    if b"/*" in lines:  # a directive may go on behind a comment that spans lines
        lines += b"\n" + b"\n".join(_DIRECTIVE.findall(without_comments(text)))
    return lines


def header_names(lines: bytes) -> set[str]:
    return {angled or quoted for angled, quoted in _HEADER_NAME.findall(os.fsdecode(lines))}


def macro_names(lines: bytes) -> set[str]:
    return {name.decode() for name in re.findall(rb"(?m)^(?:define|undef)\s+(\w+)", lines)}


@cache
def _file_name(quoted: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\(.)", rb"\1", quoted) if b"\\" in quoted else quoted)


def included_files(preprocessed: bytes) -> list[str]:
    """The first line names the source, and so includes nothing."""
    return list(map(_file_name, dict.fromkeys(_ENTERING.findall(preprocessed))))


def stretches(preprocessed: bytes) -> Iterator[tuple[list[str], bytes]]:
    """Each run of text with the chain of files that it is in. `#line` cannot disguise a file."""
    parts = _MARKER.split(b"\n" + preprocessed)
    chain = [""]  # stands for the source
    for index in range(1, len(parts), 3):
        name, flags, text = parts[index : index + 3]
        if flags.startswith(b" 1"):
            chain.append(_file_name(name))
        elif flags.startswith(b" 2") and len(chain) > 1:
            chain.pop()
        yield chain, text


@remembered
def declared_names(code: bytes, *, closed: tuple[str, ...] = ()) -> set[str]:
    """The words at namespace scope, which include all that is declared there.

    The namespaces in `closed` are not entered: what is in them cannot be had without their name.
    """
    names: set[bytes] = set()
    open_scopes: list[bool] = []
    statement: list[bytes] = []
    hidden = 0
    for token in _STRUCTURE.findall(code):
        if token in (b"{", b"("):
            is_open = token == b"{" and _opens_scope(statement, closed)
            open_scopes.append(is_open)
            hidden += not is_open
            statement = [] if token == b"{" else statement
        elif token in (b"}", b")"):
            hidden -= bool(open_scopes) and not open_scopes.pop()
            statement = [] if token == b"}" else statement
        elif token == b";":
            statement = []
        elif not hidden:
            statement.append(token.strip(b"(*) \t\n"))
            names.add(statement[-1])
    return {name.decode() for name in names if not name[:1].isdigit()}


def _opens_scope(statement: list[bytes], closed: tuple[str, ...]) -> bool:
    if b"namespace" in statement:
        return not any(word.decode() in closed for word in statement)
    return statement[-1:] == [b"extern"] or b"enum" in statement


def can_be_pasted(name: str, pieces: set[str]) -> bool:
    """Whether `##` could make `name` of `pieces` and numbers."""
    ends = range(1, len(name) + 1)
    reached = {0}
    for start in range(len(name)):
        if start in reached:
            reached.update(
                end
                for end in ends[start:]
                if name[start:end] in pieces or name[start:end].isdigit()
            )
    return len(name) in reached
