"""What pure functions have made of a text, kept for the next compile that meets the same text.

Most of what a compile reads is the same for every file, and we would study it again each time.
"""

import hashlib
import marshal
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Generic, ParamSpec, TypeVar

from manyforge.compilers.config import Config

P = ParamSpec("P")
T = TypeVar("T")
MEMOS_FOLDER = "memos"
# How the names of the tables' files begin. Without it, a result lasts as long as its process.
_VARIABLE = "MANYFORGE_MEMOS"
_MOST_BYTES = 4_000_000  # of one function's results and keys
_DIGEST_BYTES = 32
_WITHOUT_REFERENCES = 2  # the last of marshal's formats that gives equal values equal bytes
_WORTH_A_WRITE = 0.02  # the share of new text; each file has a little that no other has


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class _Table(Generic[P, T]):
    def __init__(self, function: Callable[P, T]) -> None:
        self._function = function
        self._used: dict[bytes, bytes] = {}
        self._bytes_asked = self._bytes_new = 0

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> T:
        asked = marshal.dumps((arguments, keywords), _WITHOUT_REFERENCES)  # type: ignore[arg-type]
        key = _digest(asked)
        self._bytes_asked += len(asked)
        if (packed := self._used.get(key) or self._stored.get(key)) is None:
            packed = marshal.dumps(self._function(*arguments, **keywords))  # type: ignore[arg-type]
            self._bytes_new += len(asked)
        self._used[key] = packed
        result: T = marshal.loads(packed)
        return result

    @property
    def _path(self) -> str:
        return f"{os.environ[_VARIABLE]}-{self._function.__module__}.{self._function.__name__}"

    @cached_property
    def _stored(self) -> dict[bytes, bytes]:
        with suppress(KeyError, OSError), open(self._path, "rb") as stream:
            seal, content = stream.read(_DIGEST_BYTES), stream.read()
            if seal == _digest(content):
                os.utime(self._path)  # pruning goes by the time of last use
                table: dict[bytes, bytes] = marshal.loads(content)
                return table
        return {}

    def keep(self) -> None:
        """Of two processes that write at once, one loses its results. A later one adds them."""
        if self._bytes_new <= self._bytes_asked * _WORTH_A_WRITE:
            return
        # Late, since most compiles write nothing.
        from pathlib import Path

        from manyforge.errors import ForgeError
        from manyforge.files import write_whole

        table, room = {}, _MOST_BYTES
        for key, packed in (self._used | self._stored).items():  # the used ones first
            if (room := room - len(key) - len(packed)) < 0:
                break
            table[key] = packed
        content = marshal.dumps(table)
        with suppress(OSError, ForgeError):  # the second for a full disk
            write_whole(Path(self._path), _digest(content) + content)


_keepers: list[Callable[[], None]] = []


def remembered(function: Callable[P, T]) -> Callable[P, T]:
    """It must depend on nothing but its arguments. Those and its result are of plain types."""
    _keepers.append((table := _Table(function)).keep)
    return table


def use_memos(config: Config) -> None:
    """Also in the programs that this one starts. A result may hold a secret of the project's."""
    if not (config.secrets or config.namespace):
        name = f"{config.code}-{sys.implementation.cache_tag}"
        os.environ[_VARIABLE] = f"{config.cache}/{MEMOS_FOLDER}/{name}"


def keep_memos() -> None:
    for keep in _keepers if _VARIABLE in os.environ else ():
        keep()
