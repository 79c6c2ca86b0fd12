"""A binary for Windows or macOS. Its readers are apart, since containers lack their libraries."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["library", "program", "object"]


@dataclass(frozen=True, kw_only=True)
class ForeignBinary:
    system: Literal["Windows", "macOS"]
    kind: Kind
    processors: tuple[str, ...]  # empty if it runs on any, as .NET code and resources do
    needed: tuple[str, ...]
    least_macos: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # by processor
