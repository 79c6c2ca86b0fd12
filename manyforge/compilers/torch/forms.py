"""What a declaration declares. One of an unknown form is taken for an effect."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from manyforge.compilers.cache.memos import remembered
from manyforge.compilers.torch.declarations import (
    OPERATOR,
    WORD,
    Declaration,
    members,
    outline,
    tight,
)

# A "function" is also found through its arguments, and the others only by their names. An "effect"
# may add to the object although nothing refers to it. "Ambiguous" is the form `T name(x);`, which
# declares a function or constructs a variable.
Kind = Literal["class", "function", "value", "effect", "ambiguous"]

# These match an outline.
_TEMPLATE = rb"(?:template ?% ?(?:requires ?@ ?)?)*"
_NAME = rb"(?P<owner>(?:\w+ ?%? ?:: ?)*)~?(?!requires\b)(?P<name>\w+) ?(?P<arguments>%?) ?"
_TYPE = rb"(?P<type>(?:[\w:%&* ]*?[ %&*])??)"
_CLASS = re.compile(
    rb"%s(?:struct|class|union|enum class|enum struct) %s" % (_TEMPLATE, _NAME)
    + rb"(?:final ?)?(?::[^:{][^{]*)?(?:\{\} ?)?;"
)
_FUNCTION = re.compile(
    rb"%s%s%s@" % (_TEMPLATE, _TYPE, _NAME)
    + rb"[\w& ]*(?:(?:\^|requires\b)[\w:%@&|* ]*)?"
    + rb"(?:(?:= ?(?:delete|default) ?)?;|(?::[\w:%@{},. ]*)?(?P<body>\{\}) ?;?)"
)
_VARIABLE = re.compile(_TEMPLATE + _TYPE + _NAME + rb"(?:\[[^\]]*\] ?)?(?P<body>=[^;,]*|\{\} ?)?;")
_ALIAS = re.compile(
    _TEMPLATE + rb"(?:using|concept) (\w+) ?=[^;]*;|typedef [\w:%&* ]*\b(\w+) ?;"
    rb"|using (?!namespace|enum)[\w: ]*::(\w+) ?;"
)
_ENUMERATION = re.compile(rb"enum\b[\w: ]*(?:\{\} ?)?;")
_OTHER_FORM = re.compile(rb"(?:extern )?template (?!%)|(?:typedef|using|namespace)\b")
_INLINE = re.compile(rb"\b(?:_*inline_*|static|constexpr|consteval)\b")
# A header can define a variable only with one of these, or in an anonymous namespace.
_OF_ONE_FILE = re.compile(rb"\b(?:inline|static)\b|\bconst\b[^&*]*$")
_SPECIFIERS = {b"const", b"volatile", b"mutable", b"static", b"inline", b"constexpr", b"explicit"}

# These match the text itself.
_TEMPLATE_HEAD = re.compile(rb"template\s*<(?!\s*>)")
_NO_PARAMETERS = re.compile(rb"[^(]*\(\s*\)\s*;")
# Python's types are C's, so a table of them that calls nothing runs no code.
_TABLE_IN_C = re.compile(rb"static Py\w+ \w+(?:\[\])? = \{(?:(?!\w ?\(|new\b)[\w:,|(){} ]|<<)*;")
_CAST = re.compile(rb"\b(?:reinterpret_cast<[\w *]+>|sizeof) ?")
_EMITTED = re.compile(rb"__attribute__\s*\(\(\s*_*(?:global|used|retain|(?:con|de)structor)_*\b")
_FRIEND_DEFINITION = re.compile(rb"\bfriend\b[^;{]*\{")
_STATIC_MEMBER = re.compile(
    rb"(?:inline\s+static|static\s+inline)\b(?![^;{=(]*(?:constexpr|operator))[^;{(=]*[;{=]"
)


class Form(NamedTuple):
    kind: Kind
    names: tuple[bytes, ...] = ()
    owner: bytes = b""  # the first part of a qualified name
    is_template: bool = False
    is_specialisation: bool = False

    @property
    def filed_under(self) -> tuple[bytes, ...]:
        """A member goes with its class."""
        return (self.owner,) if self.owner else self.names


def form_of(one: Declaration, text: bytes) -> Form:
    return Form(*_fields_of_form(text, one.head, one.is_private))


@remembered
def _fields_of_form(text: bytes, head: bytes, is_private: bool) -> tuple[Any, ...]:
    return tuple(_form(Declaration(0, len(text), (), head, is_private), text))


def _form(declaration: Declaration, text: bytes) -> Form:
    form = _by_outline(declaration, text)
    has_member = form.kind == "class" and b"inline" in text and _STATIC_MEMBER.search(text)
    if has_member or b"<<<" in text or _EMITTED.search(text):
        return form._replace(kind="effect")
    if form.kind == "class" and b"friend" in text:
        return form._replace(names=(*form.names, *_defined_for_others(form.names[0], text)))
    return form


def _defined_for_others(name: bytes, text: bytes) -> Iterator[bytes]:
    """The friends that a class defines, and that can be declared without naming the class."""
    for head in _FRIEND_DEFINITION.findall(text):
        found = _FUNCTION.fullmatch(outline(head + b"}"))
        if found and name not in WORD.findall(head):
            yield found["name"]


def ordinary_methods(of: Declaration, code: bytes) -> Iterator[tuple[Declaration, bytes]]:
    """The functions of a class that only their names can lead to, each with that name."""
    for start, end, head, name in _ordinary_methods(code[of.start : of.end], of.head):
        yield Declaration(of.start + start, of.start + end, of.namespace, head, of.is_private), name


@remembered
def _ordinary_methods(text: bytes, head: bytes) -> list[tuple[int, int, bytes, bytes]]:
    methods = []
    for member in members(Declaration(0, len(text), (), head, False), text):
        found = _FUNCTION.fullmatch(outline(member.head))
        # Without a type, it is a constructor, or a variable with its name in parentheses.
        words = set(WORD.findall(found["type"])) - _SPECIFIERS if found else set()
        if found and words and words.isdisjoint((b"virtual", b"typedef", b"struct", b"class")):
            methods.append((member.start, member.end, member.head, found["name"]))
    return methods


def defines_class(shape: bytes) -> bool:
    return bool(_CLASS.fullmatch(shape))


def defines_function(shape: bytes) -> bool:
    return bool((found := _FUNCTION.fullmatch(shape)) and found["body"])


def _named(kind: Kind, found: re.Match[bytes], is_template: bool) -> Form:
    owner = b"".join(WORD.findall(found["owner"])[:1])
    return Form(kind, (found["name"],), owner, is_template, bool(found["arguments"]))


def _by_outline(declaration: Declaration, text: bytes) -> Form:
    shape, is_template = outline(declaration.head), bool(_TEMPLATE_HEAD.match(text))
    if found := _CLASS.fullmatch(shape):
        return _named("class", found, is_template)
    if found := _ALIAS.fullmatch(shape):
        name = found[1] or found[2] or found[3]
        return Form("function" if found[3] else "value", (name,), is_template=is_template)
    if _ENUMERATION.fullmatch(shape):
        return Form("value", tuple(WORD.findall(text)[1:]))
    if shape.startswith(b"static_assert"):  # so it stays if anything of its namespace is in use
        return Form("function", (OPERATOR,))
    if _OTHER_FORM.match(shape):
        return Form("effect")
    if found := _FUNCTION.fullmatch(shape):
        return _named(_kind_of_function(declaration, found, is_template), found, is_template)
    if found := _VARIABLE.fullmatch(shape):
        words = found["type"].split()
        is_inert = not found["body"] if b"extern" in words else b"constexpr" in words
        is_inert = is_inert or bool(_TABLE_IN_C.fullmatch(_CAST.sub(b"", tight(text))))
        return _named("value" if is_inert else "effect", found, is_template)
    return Form("effect")


def _kind_of_function(declaration: Declaration, found: re.Match[bytes], is_template: bool) -> Kind:
    if found["body"]:
        return "function" if is_template or _INLINE.search(found["type"]) else "effect"
    if b"=" in found[0] or b"constexpr" in found["type"]:
        return "function"
    if is_template:
        return "effect" if found["owner"] else "function"
    may_be_variable = declaration.is_private or found["owner"] or _OF_ONE_FILE.search(found["type"])
    has_arguments = not _NO_PARAMETERS.fullmatch(declaration.head.rpartition(b"))")[2])
    return "ambiguous" if may_be_variable and has_arguments else "function"
