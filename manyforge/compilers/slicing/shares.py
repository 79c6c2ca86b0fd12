"""Which slice compiles what. Every machine works out the same answer by itself."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from manyforge.compilers.cache.links import Links
from manyforge.compilers.config import CONFIG_FILE, Config
from manyforge.compilers.driver.command import Command
from manyforge.compilers.driver.products import is_small, looks_like_probe

# Set for the project's build alone, so that its requirements are compiled whole.
SLICE_VARIABLE = "MANYFORGE_SHIM_SLICE"
_LEAST_SECONDS = 0.1
_MOST_PROBES = 3  # in one folder


class Slice(NamedTuple):
    """The shares from `first` to `last`, of so many, counted from 1."""

    first: int
    last: int
    shares: int

    @classmethod
    def parse(cls, text: str) -> "Slice":
        first, *last, shares = map(int, re.split("[-/]", text))
        return cls(first, (last or [first])[0], shares)

    def has(self, costs: Mapping[str, Sequence[float]], unit: str, source: str) -> bool:
        if unit in costs:
            return self.holds(by_cost(costs, self.shares)[unit])
        return self.holds(_by_place(unit, source, self.shares))

    def holds(self, share: int) -> bool:
        return self.first <= share + 1 <= self.last


def unit_name(config: Config, source: str, output: str = "") -> str:
    """The source's path and, where that does not imply it, the object's name."""
    name, made = Links(config).pattern(os.path.abspath(source)), os.path.basename(output)
    file = os.path.basename(source)
    is_usual = not made or made.endswith((f"{file}.o", f"{os.path.splitext(file)[0]}.o"))
    return name if is_usual else f"{name} as {made}"


def by_cost(costs: Mapping[str, Sequence[float]], shares: int) -> dict[str, int]:
    """Give the longest compile that is left to the share that has least so far."""
    loads, dealt = [0.0] * shares, {}
    for unit in sorted(costs, key=lambda unit: (-costs[unit][0], unit)):
        dealt[unit] = share = loads.index(min(loads))
        loads[share] += max(costs[unit][0], _LEAST_SECONDS)
    return dealt


def siblings(source: str) -> list[str]:
    """The files of its kind in its folder, itself included, the largest first."""
    suffix, sizes = os.path.splitext(source)[1], {source: 0}
    with suppress(OSError), os.scandir(os.path.dirname(source)) as files:
        for file in files:
            if file.name.endswith(suffix) and file.is_file():
                sizes[file.path] = file.stat().st_size
    return sorted(sizes, key=lambda path: (-sizes[path], path))


def _by_place(unit: str, source: str, shares: int) -> int:
    """Deal a folder's files back and forth, which evens out their number and their sizes.

    The costs of generated files come in cycles. So the direction follows the Thue-Morse sequence,
    which has none, and every fourth turn begins at the next share.
    """
    turn, place = divmod(siblings(source).index(source), shares)
    start = zlib.crc32(os.fsencode(unit.replace(f"/{os.path.basename(source)}", "/")))
    return (start + turn // 4 + (shares - 1 - place if turn.bit_count() % 2 else place)) % shares


def _changed(path: str) -> float:
    with suppress(OSError):  # another probe may have been removed meanwhile
        return os.stat(path).st_ctime
    return 0


def is_dealt_out(config: Config, source: str, output: str) -> bool:
    """Every slice compiles a probe, since what the build does next depends on the answer."""
    if looks_like_probe(source, output):
        return False
    began = os.stat(f"{config.work}/{CONFIG_FILE}").st_mtime
    if not is_small(source) or _changed(source) < began:
        return True
    # The build has written this small file. Generated kernels come in numbers, and probes do not.
    return sum(_changed(path) >= began for path in siblings(source)) > _MOST_PROBES


def is_ours(config: Config, command: Command) -> bool:
    """Whether this machine compiles it. Outside a slice, it compiles everything."""
    if not (text := os.environ.get(SLICE_VARIABLE)) or command.probe:
        return True
    source, output = os.path.abspath(command.source), os.path.abspath(command.output)
    return not is_dealt_out(config, source, output) or Slice.parse(text).has(
        config.costs, unit_name(config, source, output), source
    )
