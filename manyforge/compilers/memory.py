"""How much memory there is, and how much a compile needs."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

from manyforge.compilers.call_log import note
from manyforge.compilers.config import Config
from manyforge.compilers.patterns import pattern

T = TypeVar("T")
HEADROOM = 0.85  # the rest is for the build tools, the shims and the system
# nvcc takes 3 to 5 GB for a file that includes a framework's headers.
FIRST_GUESS = 4 * 2**30
LEAST_GUESS = 2**30
_MARGIN = 1.1
_LIKE_COMPILES = 8  # builds go through their files in order, and neighbours tend to be alike
_CGROUPS = "/sys/fs/cgroup"
_OWN_CGROUPS = "/proc/self/cgroup"
# How GCC, nvcc and clang say that one of their programs got SIGKILL.
_KILLED = pattern(
    r"Killed signal terminated|error: Killed \(program|^Killed$|died due to signal 9\b"
    r"|unable to execute command: Killed",
    re.M,
)


def _text(path: str) -> str:
    with suppress(OSError), open(path) as stream:
        return stream.read()
    return ""


def _cgroup_limits() -> Iterator[str]:
    """A container sees its own group at the top. Elsewhere, any group above ours may limit it."""
    own = re.findall(r"^\d+:(?:memory)?:(.*)$", _text(_OWN_CGROUPS), re.M)
    for parts in (path.split("/") for path in own):
        for group in ("/".join(parts[: end + 1]) for end in range(len(parts))):
            yield _text(f"{_CGROUPS}{group}/memory.max").strip()
            version_1 = _text(f"{_CGROUPS}/memory{group}/memory.stat")
            yield from re.findall(r"hierarchical_memory_limit (\d+)", version_1)


def memory_size() -> int:
    """A container may have far less than the machine that it runs on."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([machine, *(int(limit) for limit in _cgroup_limits() if limit.isdecimal())])


def _peak_of_children() -> int:
    """The most that one process took, of all that this shim has waited for."""
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024


def _peaks_file(config: Config) -> str:
    return (
        f"{config.work}/peaks-{'device' if re.search(r'[.](cu|hip)($| )', config.unit) else 'host'}"
    )


def record_cost(config: Config, seconds: float) -> None:
    """Call this after a real compile, whatever came of it."""
    if config.unit:
        peak = _peak_of_children()
        note(config.work, unit=config.unit, cost=(round(seconds, 1), peak))
        with suppress(OSError), open(_peaks_file(config), "a") as stream:
            stream.write(f"{peak}\n")


def need(config: Config) -> int:
    """The bytes to keep free: what this compile took before, or else what its like have taken."""
    if config.unit in config.costs:
        return int(config.costs[config.unit][1] * _MARGIN)
    peaks = list(map(int, _text(_peaks_file(config)).split()[-_LIKE_COMPILES:]))
    return max(LEAST_GUESS, int(max(peaks) * _MARGIN)) if peaks else FIRST_GUESS


def was_killed(status: int, messages: str) -> bool:
    return status in (-9, 128 + 9) or bool(status and _KILLED.search(messages))


def alone_if_killed(
    config: Config, attempt: Callable[[Config], T], ending: Callable[[T], tuple[int, str]]
) -> T:
    """Try a killed compile again, with all of the memory and without the tuning that spends it."""
    result = attempt(config)
    if config.unit and was_killed(*ending(result)):
        note(config.work, intervention="compiled-alone", on=config.unit)
        result = attempt(config._replace(alone=True, frugal=True))
        if was_killed(*ending(result)):
            note(config.work, unit=config.unit, too_large=(_peak_of_children(), memory_size()))
    return result
