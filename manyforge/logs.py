"""How work reports what it does, without knowing where that goes."""

from collections.abc import Callable

Log = Callable[[str], None]  # takes one line, without its line end
