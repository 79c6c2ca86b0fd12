"""Which of a library's declarations the rest of a file can reach, by C++'s rules of lookup.

A word counts wherever it stands, also as the name of a variable or in code that is never used. So
this finds more than a compiler would.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from manyforge.compilers.cache.memos import remembered
from manyforge.compilers.sharing.ctext import blanking
from manyforge.compilers.torch.bodies import Reader, Span, host_bodies
from manyforge.compilers.torch.declarations import (
    OPERATOR,
    Declaration,
    Namespace,
    outline,
    tight,
)
from manyforge.compilers.torch.forms import ordinary_methods
from manyforge.compilers.torch.library import Library
from manyforge.compilers.torch.scopes import Entity, Scope, Scopes, directives_in

# A declaration's namespace, and the others that it opens.
Context = tuple[Namespace, tuple[bytes, ...]]

_CALLED_UNSEEN = (OPERATOR, b"begin", b"end", b"get")  # by loops and structured bindings too
_REFERENCE = re.compile(rb"((?:\w++|::)++)([(<]?)")  # with the mark of a call
_ONLY_REFERENCES = blanking(but=rb"[\w:(<]")
_QUALIFIER = re.compile(rb"([\w:]*)::")
# These need no more than a namespace or a forward declaration, and those always stay.
_NO_USE = re.compile(rb"friend (?:class|struct) [\w:]+ ?;")
_DIRECTIVE = re.compile(rb"(?:using )?namespace\b[\w:= ]*;")
_MAKES_TYPE = re.compile(rb"\b(?:struct|class|union|enum)\b|\] ?(?:[({<]|mutable)")  # or a lambda
_WITHOUT_OPERATORS = re.compile(rb"[\w: ]++(?:<[\w:, ]*>[\w ]*)?(?:=[\w:,{} ]*)?;")


def _references(text: bytes) -> set[tuple[bytes, bytes]]:
    """Most of a text is repetition, and a set drops that sooner than a pattern could read it."""
    text = _NO_USE.sub(b"", text).replace(b" (", b"(").replace(b" <", b"<")
    pieces = set(text.translate(_ONLY_REFERENCES).replace(b"(", b"( ").replace(b"<", b"< ").split())
    return set(_REFERENCE.findall(b" ".join(pieces)))


@remembered
def _qualifiers(head: bytes) -> list[bytes]:
    return _QUALIFIER.findall(tight(outline(head)))


class Reach:
    def __init__(
        self,
        code: bytes,
        library: Sequence[Declaration],
        others: Sequence[Declaration],
        reader: Reader,
    ) -> None:
        self._code = code
        self._reader = reader
        self.host_bodies: dict[Declaration, list[Span]] = {}  # which the reader need not see
        self._library = Library(code, library, others)
        self._finds_bodies = reader != "gcc" and not self._library.may_add_device_code()
        self._scopes = Scopes([*library, *others])
        self._kept: set[Declaration] = set()
        self._unread = list(others)
        self._needed: set[Entity] = set()
        self._words = set(_CALLED_UNSEEN)
        self._called = set(_CALLED_UNSEEN)  # without a qualifier, so found through arguments too
        self._associated: set[Namespace] = set()  # an argument may have a type from these
        self._followed: dict[Scope, set[tuple[bytes, bytes]]] = defaultdict(set)
        self._methods: dict[Declaration, list[Declaration]] = {}  # the ordinary ones of a class
        self._class_of: dict[Declaration, Declaration] = {}
        self._await_class: dict[Entity, list[Declaration]] = defaultdict(list)
        self._await_word: dict[bytes, list[Declaration]] = defaultdict(list)

    def unreached(self) -> list[Declaration]:
        """In their order. Some are methods of a class that is reached."""
        for one in self._library.instantiating_effects():
            self._keep(one)  # with all its methods
        for one in self._library.roots():
            self._keep_if_it_can_apply(one)
        while self._unread:
            batch, self._unread = self._unread, []
            self._read(batch)
        methods = (method for of_class in self._methods.values() for method in of_class)
        return sorted(one for one in (*self._library.forms, *methods) if one not in self._kept)

    def _read(self, batch: Iterable[Declaration]) -> None:
        texts: dict[Context, list[bytes]] = defaultdict(list)
        for one in batch:
            text = self._own_text(one)
            if not (b"namespace" in text and _DIRECTIVE.fullmatch(text := tight(text))):
                texts[self._context(one, text)].append(text)
        for (namespace, opened), alike in texts.items():
            scope, text = self._scopes.around(namespace, opened), tight(b" ".join(alike))
            if namespace not in self._associated and _MAKES_TYPE.search(text):
                self._associate(namespace)
            references = _references(text)
            if not all(_WITHOUT_OPERATORS.fullmatch(tight(each)) for each in alike):
                references.add((OPERATOR, b""))
            for path, bracket in references - self._followed[scope]:
                self._follow(path, scope, is_call=bool(bracket))
            self._followed[scope] |= references

    def _own_text(self, one: Declaration) -> bytes:
        if one not in self._kept:  # so it is not the library's, and nothing of it is left out
            return self._code[one.start : one.end]
        parts, start = [], one.start
        methods = [(method.start, method.end) for method in self._methods.get(one, ())]
        bodies = self.host_bodies.get(one, []) if self._reader == "cicc" else []
        for gap, end in sorted(methods + bodies):
            parts.append(self._code[start:gap])
            start = end
        return b" ".join([*parts, self._code[start : one.end]])

    def _context(self, one: Declaration, text: bytes) -> Context:
        one = self._class_of.get(one, one)
        paths, form = directives_in(text), self._library.forms.get(one)
        if b"::" in one.head and (form is None or form.owner or not form.names):
            paths += _qualifiers(one.head)  # it may be a member of one
        return one.namespace, tuple(paths)

    def _associate(self, namespace: Namespace) -> None:
        self._associated.add(namespace)
        for name in self._library.functions[namespace] & self._called:
            self._need((namespace, name))

    def _follow(self, path: bytes, scope: Scope, *, is_call: bool) -> None:
        words = path.split(b"::")
        self._words.update(words)
        for word in words:
            for method in self._await_word.pop(word, ()):
                self._keep(method)
        if not self._library.places.keys().isdisjoint(words):
            for entity in self._scopes.found(path, scope):
                self._need(entity)
        if is_call and path not in self._called:
            self._called.add(path)
            for place in self._associated.intersection(self._library.places.get(path, ())):
                if path in self._library.functions[place]:
                    self._need((place, path))

    def _need(self, entity: Entity) -> None:
        if entity in self._library.entities and entity not in self._needed:
            self._needed.add(entity)
            for one in (*self._library.entities[entity], *self._await_class.pop(entity, ())):
                self._keep_if_it_can_apply(one)

    def _keep_if_it_can_apply(self, one: Declaration) -> None:
        form, classes = self._library.forms[one], self._library.specialised_for(one)
        if classes and self._needed.isdisjoint(classes):
            for entity in classes:
                self._await_class[entity].append(one)
        elif form.kind == "function" and form.owner and one in self._library.members:
            self._keep_if_named(one, form.names[0])
        elif one not in self._kept:
            # Not those of a template, whose explicit instantiation would make them all.
            if form.kind == "class" and not form.is_template:
                methods = dict(ordinary_methods(one, self._code))
                self._methods[one] = list(methods)
                self._class_of.update(dict.fromkeys(methods, one))
                for method, name in methods.items():
                    self._keep_if_named(method, name)
            self._keep(one)

    def _keep_if_named(self, method: Declaration, name: bytes) -> None:
        if name in self._words:
            self._keep(method)
        else:
            self._await_word[name].append(method)

    def _keep(self, one: Declaration) -> None:
        if one not in self._kept:
            self._kept.add(one)
            self._unread.append(one)
            if self._finds_bodies:
                apart = self._methods.get(one, ())
                self.host_bodies[one] = list(host_bodies(one, self._code, set(apart)))
