"""Which parts of a user's base fit a spec."""

import re
from collections import defaultdict

from manyforge.errors import UsageError
from manyforge.images.conda import OLDEST_GLIBC
from manyforge.images.layers import interpreter_path
from manyforge.model.image import BaseContents, ImageSpec
from manyforge.model.versions import numbers

_OLDEST_GCC = 9  # frameworks' headers need it; an older one is used only when asked for


def usable_contents(inspection: str, spec: ImageSpec) -> BaseContents:
    """`inspection` is the output of inspect-base.sh."""
    facts: dict[str, list[str]] = defaultdict(list)
    for line in inspection.splitlines():
        kind, _, fact = line.partition(" ")
        facts[kind].append(fact)
    toolkits = dict(fact.partition(" ")[::2] for fact in reversed(facts["toolkit"]))
    toolkit = toolkits.get(spec.toolkit.version)
    paths = {python: interpreter_path(python) for python in spec.pythons}
    return BaseContents(
        glibc=_glibc(" ".join(facts["libc"]), spec),
        parts=tuple(facts["part"]),
        pythons={python: path for python, path in paths.items() if path in facts["python"]},
        gcc=any(_gcc_fits(version, spec) for version in facts["gcc"]),
        toolkit=toolkit,
        cuda_libs=spec.toolkit.libraries_in_base(facts, spec.cuda_libs) if toolkit else (),
    )


def _glibc(text: str, spec: ImageSpec) -> str:
    found = re.search(r"(?:glibc|GLIBC|GNU libc).*?(\d+\.\d+)", text)
    if found and numbers(OLDEST_GLIBC) <= numbers(found[1]) <= numbers(spec.platform.glibc):
        return found[1]
    has = f"glibc {found[1]}" if found else "no glibc"
    raise UsageError(
        f"the image {spec.base!r} has {has}; {spec.platform.baseline} wheels are built on "
        f"glibc {OLDEST_GLIBC} to {spec.platform.glibc}",
        next_step="set `image` to one based on RHEL 8 or a rebuild of it, or leave `image` out",
    )


def _gcc_fits(version: str, spec: ImageSpec) -> bool:
    if spec.gcc:
        return f"{version}.".startswith(f"{spec.gcc}.")
    if spec.for_torch and not spec.toolkit.torch_takes_gcc(version):
        return False
    return numbers(version)[0] >= _OLDEST_GCC and not spec.toolkit.gcc_refusal(version)
