"""Regular expressions that are compiled at their first use.

Compiling them all would take a fifth of a hit's time, and a hit uses few of them.
"""

import re
from typing import AnyStr, Generic, cast


class _Lazy(Generic[AnyStr]):
    def __init__(self, text: AnyStr, flags: int) -> None:
        self._source: tuple[AnyStr, int] = text, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, value := getattr(re.compile(*self._source), name))
        return value


def pattern(text: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    return cast("re.Pattern[AnyStr]", _Lazy(text, flags))
