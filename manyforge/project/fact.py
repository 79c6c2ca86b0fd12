"""A thing that was read from a project, with the file and line that show it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from manyforge.model.guess import Guess
from manyforge.project.gaps import note_gap

T = TypeVar("T", covariant=True)
Value = TypeVar("Value")

MOST_BYTES_READ = 4_000_000


@dataclass(frozen=True)
class Fact(Generic[T]):
    value: T
    file: str  # from the project's root
    line: int = 1

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def showing(self, value: Value) -> "Fact[Value]":
        """Return another fact with the same file and line."""
        return Fact(value, self.file, self.line)

    def guess(self, stage: str, settings: Mapping[str, object], reason: str) -> Guess:
        return Guess(stage=stage, settings=settings, reason=reason, file=self.file, line=self.line)


@dataclass(frozen=True)
class TextFile:
    name: str  # from the project's root
    text: str

    def fact(self, value: Value, pattern: str) -> Fact[Value]:
        """Return `value` as a fact of the first line that matches and is no comment."""
        found = re.search(rf"^[^#\n]*?(?:{pattern})", self.text, re.MULTILINE)
        return self.fact_at(value, found.start() if found else 0)

    def fact_at(self, value: Value, position: int) -> Fact[Value]:
        return Fact(value, self.name, self.text.count("\n", 0, position) + 1)


def note_cut(name: str) -> None:
    note_gap(name, f"is larger than {MOST_BYTES_READ // 10**6} MB")


def read_text(tree: Path, name: str) -> TextFile:
    """Read a file of the project. The text is empty if there is no such file."""
    try:
        if (tree / name).is_file():
            with (tree / name).open(encoding="utf-8-sig", errors="replace") as stream:
                text = stream.read(MOST_BYTES_READ)
                if stream.read(1):
                    note_cut(name)
                return TextFile(name, text)
    except (OSError, ValueError):
        pass  # the build will report it, if it needs the file
    return TextFile(name, "")
