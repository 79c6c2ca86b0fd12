"""A thing that was read from a project, with the file and line that show it."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Fact(Generic[T]):
    value: T
    file: str  # from the project's root
    line: int = 1
