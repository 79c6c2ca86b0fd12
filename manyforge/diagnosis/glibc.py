"""The cure for a function that is in libc on a developer's machine, and not on the baseline."""

import re

from manyforge.diagnosis.advice import with_flags
from manyforge.model.job import BuildSpec

# glibc 2.34 merged these libraries into libc, so newer systems hide a missing `-l`.
_SYMBOLS = {
    "rt": r"shm_(open|unlink)|(aio|lio|mq)_(read|write|error|return|suspend|cancel|fsync|listio"
    r"|open|close|unlink|notify|(timed)?(send|receive)|[gs]etattr)(64)?"
    r"|timer_(create|delete|[gs]ettime|getoverrun)",
    "dl": r"dl(m?open|close|v?sym|error|addr1?|info)",
    "pthread": r"pthread_\w+|sem_(init|destroy|open|close|unlink|post|getvalue|(try|timed)?wait)",
    "util": r"openpty|forkpty|login_tty",
}


def cure_for_symbol(symbol: str, build: BuildSpec) -> str | None:
    library = next(
        (name for name, symbols in _SYMBOLS.items() if re.fullmatch(symbols, symbol)), None
    )
    if library is None:
        return None
    advice = f"before glibc 2.34, {symbol} is in lib{library}: link -l{library}"
    # LDFLAGS may stand before the objects, where --as-needed would drop the library.
    flag = f"-Wl,--push-state,--no-as-needed,-l{library},--pop-state"
    if flag in build.env.get("LDFLAGS", ""):
        return f"{advice} in the project's own build, which does not read LDFLAGS"
    return with_flags(advice, build, flag, "LDFLAGS")
