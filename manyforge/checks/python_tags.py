"""Checks that a wheel works with every interpreter that would install it."""

import re

from manyforge.checks import other_systems
from manyforge.checks.subject import Faults, Subject, error
from manyforge.errors import some_of
from manyforge.model.expected import Expected
from manyforge.wheels.python_api import python_imports, untrue_python_tags


def python_tag(subject: Subject, _expected: Expected) -> Faults:
    name = subject.name
    if name is None:
        return
    if not any(_go_together(python, abi) for python in name.pythons for abi in name.abis):
        yield error("", f"no Python installs {'.'.join(name.pythons)}-{'.'.join(name.abis)}")
    for path, reason in untrue_python_tags(name, subject.binaries):
        yield error(path, reason)
    yield from other_systems.wrong_python(subject)


def _go_together(python: str, abi: str) -> bool:
    """Installers pair an ABI of CPython only with the name of that CPython."""
    if own := re.fullmatch(r"(cp\d+)[a-z]*", abi):
        return python == own[1]
    return abi != "abi3" or bool(re.fullmatch(r"cp3\d+", python))


def stable_abi(subject: Subject, _expected: Expected) -> Faults:
    if subject.name is None or "abi3" not in subject.name.abis:
        return
    minors = (re.fullmatch(r"cp3(\d{1,3})", python) for python in subject.name.pythons)
    oldest = min((int(minor[1]) for minor in minors if minor), default=2)
    added_in = _stable_symbols()
    for path, symbols in python_imports(subject.binaries).items():
        if unstable := [symbol for symbol in symbols if symbol not in added_in]:
            yield error(path, f"is tagged abi3, but uses {some_of(unstable)} from outside that ABI")
        if newer := [symbol for symbol in symbols if added_in.get(symbol, 0) > oldest]:
            since = max(added_in[symbol] for symbol in newer)
            yield error(
                path,
                f"is tagged for Python 3.{oldest} and later, but uses {some_of(newer)},"
                f" for which the stable ABI must be that of 3.{since}",
            )


def _stable_symbols() -> dict[str, int]:
    """Map each symbol of the stable ABI to the minor version that added it."""
    # A large table, which few wheels need.
    import abi3info  # type: ignore[import-untyped]

    functions = {symbol.name: entry.added.minor for symbol, entry in abi3info.FUNCTIONS.items()}
    return functions | {symbol.name: entry.added.minor for symbol, entry in abi3info.DATAS.items()}
