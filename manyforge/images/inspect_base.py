"""Which parts of a user's base fit a spec."""

import re
from collections import defaultdict

from manyforge.errors import UsageError
from manyforge.images.conda import GLIBC, OLDEST_GLIBC
from manyforge.images.cuda_packages import LIBRARIES, parse_library
from manyforge.images.layers import BaseContents, interpreter_path
from manyforge.images.spec import ImageSpec
from manyforge.plan.toolkits import accepts_gcc
from manyforge.settings.values import numbers

_OLDEST_GCC = 9  # frameworks' headers need it; an older one is used only when asked for


def usable_contents(inspection: str, spec: ImageSpec) -> BaseContents:
    """`inspection` is the output of survey.sh."""
    facts: dict[str, list[str]] = defaultdict(list)
    for line in inspection.splitlines():
        kind, _, fact = line.partition(" ")
        facts[kind].append(fact)
    toolkits = dict(fact.partition(" ")[::2] for fact in reversed(facts["toolkit"]))
    toolkit = toolkits.get(spec.toolkit or "")
    paths = {python: interpreter_path(python) for python in spec.pythons}
    return BaseContents(
        glibc=_glibc(" ".join(facts["libc"]), spec),
        parts=tuple(facts["part"]),
        pythons={python: path for python, path in paths.items() if path in facts["python"]},
        gcc=any(_gcc_fits(version, spec) for version in facts["gcc"]),
        toolkit=toolkit,
        cuda_libs=_libraries(facts, spec) if toolkit else (),
    )


def _glibc(text: str, spec: ImageSpec) -> str:
    found = re.search(r"(?:glibc|GLIBC|GNU libc).*?(\d+\.\d+)", text)
    if found and numbers(OLDEST_GLIBC) <= numbers(found[1]) <= numbers(GLIBC):
        return found[1]
    has = f"glibc {found[1]}" if found else "no glibc"
    raise UsageError(
        f"the image {spec.base!r} has {has}; manylinux_2_28 wheels are built on "
        f"glibc {OLDEST_GLIBC} to {GLIBC}",
        next_step="set `image` to one based on RHEL 8 or a rebuild of it, or leave `image` out",
    )


def _gcc_fits(version: str, spec: ImageSpec) -> bool:
    if spec.gcc:
        return f"{version}.".startswith(f"{spec.gcc}.")
    major = numbers(version)[0]
    return major >= _OLDEST_GCC and accepts_gcc(spec.toolkit, major)


def _libraries(facts: dict[str, list[str]], spec: ImageSpec) -> tuple[str, ...]:
    present = {
        name
        for name, library in LIBRARIES.items()
        if f"{spec.toolkit} {library.header}" in facts["header"]
    }
    for wanted in map(parse_library, spec.cuda_libs):
        known = [f"={major}" for major in facts["cudnn"][:1] if wanted.name == "cudnn"]
        if wanted.version and wanted.version not in known:
            present.discard(wanted.name)
    return tuple(sorted(present))
