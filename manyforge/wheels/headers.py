"""The `Name: value` files of a distribution, edited without disturbing any other line."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_FIELD = re.compile(r"[^\r\n]+(?:\r?\n[ \t][^\r\n]*)*(?:\r\n|\n|\r|\Z)")


@dataclass(frozen=True)
class Headers:
    fields: tuple[str, ...]  # each with its continuation lines and its line end
    body: str

    @classmethod
    def parse(cls, data: bytes) -> "Headers":
        text = data.decode(errors="surrogateescape")
        fields, position = [], 0
        while field := _FIELD.match(text, position):
            fields.append(field[0] if field[0].endswith(("\n", "\r")) else field[0] + "\n")
            position = field.end()
        return cls(tuple(fields), text[position:])

    def __bytes__(self) -> bytes:
        return "".join((*self.fields, self.body)).encode(errors="surrogateescape")

    def all(self, name: str) -> tuple[str, ...]:
        values = (field.partition(":")[2] for field in self.fields if _is_named(field, name))
        return tuple(" ".join(value.split()) for value in values)

    def get(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def with_values(self, name: str, values: Iterable[str]) -> "Headers":
        """Replace every field of that name; the new ones stand where the first one stood."""
        named = (index for index, field in enumerate(self.fields) if _is_named(field, name))
        place = next(named, len(self.fields))
        after = (field for field in self.fields[place:] if not _is_named(field, name))
        new = (f"{name}: {value}\n" for value in values)
        return Headers((*self.fields[:place], *new, *after), self.body)


def _is_named(field: str, name: str) -> bool:
    return field.partition(":")[0].lower() == name.lower()
