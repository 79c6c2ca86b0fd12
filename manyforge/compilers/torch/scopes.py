"""A file's namespaces, and those in which C++ looks for a name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from manyforge.compilers.torch.declarations import Declaration, Namespace, tight

Entity = tuple[Namespace, bytes]  # all declarations of one name in one namespace
Scope = frozenset[Namespace]

# An alias with its name, or a using-directive.
_DIRECTIVE = re.compile(rb"\bnamespace\b(?: (\w+) ?=)? ?([\w:]+) ?;")


class Scopes:
    def __init__(self, every: Sequence[Declaration]) -> None:
        self._inner: dict[Entity, set[Namespace]] = defaultdict(set)
        self._used: dict[Namespace, set[Namespace]] = defaultdict(set)
        for namespace in {one.namespace for one in every}:
            for depth, name in enumerate(namespace):
                self._inner[namespace[:depth], name].add(namespace[: depth + 1])
        for one in (one for one in every if b"namespace" in one.head):
            for alias, path in _DIRECTIVE.findall(tight(one.head)):
                table = self._inner[one.namespace, alias] if alias else self._used[one.namespace]
                table |= self._named(path, self.around(one.namespace))

    def around(self, namespace: Namespace, paths: Iterable[bytes] = ()) -> Scope:
        """Where the unqualified names of code in `namespace`, or in one of `paths`, are found."""
        scope = self._with_used(namespace[:depth] for depth in range(len(namespace) + 1))
        for path in paths:
            scope |= self._with_used(place for place, _ in self.found(path + b"::", scope))
        return scope

    def found(self, path: bytes, scope: Scope) -> Iterator[Entity]:
        """All that each part of a qualified name may mean."""
        for name in path.split(b"::"):
            yield from ((place, name) for place in scope)
            scope = self._within(name, scope)

    def _named(self, path: bytes, scope: Scope) -> Scope:
        for name in path.split(b"::"):
            scope = self._within(name, scope)
        return scope

    def _within(self, name: bytes, scope: Scope) -> Scope:
        if not name:
            return self._with_used([()])
        inner = [each for place in scope for each in self._inner.get((place, name), ())]
        # Otherwise it is a class, an inline namespace, a function's own alias, or `return::`.
        return self._with_used(inner) or scope | self._with_used([()])

    def _with_used(self, namespaces: Iterable[Namespace]) -> Scope:
        found = list(set(namespaces))
        for namespace in found:  # grows meanwhile
            found += self._used.get(namespace, set()).difference(found)
        return frozenset(found)


def directives_in(text: bytes) -> list[bytes]:
    """The namespaces that `using namespace` and aliases name, also inside functions."""
    return [path for _, path in _DIRECTIVE.findall(text)] if b"namespace" in text else []
