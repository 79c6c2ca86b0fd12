"""A call that compiles several files, or compiles and links, as calls that make one object each."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from manyforge.compilers.driver.command import (
    COMPILE_ONLY,
    SOURCE_SUFFIXES,
    NotUnderstood,
    Option,
    read_command,
)
from manyforge.compilers.patterns import pattern

_LINKER_INPUT = pattern(r".*\.(o|a|so(\.\d+)*)")
_DEPENDENCY_OPTIONS = {"-MD", "-MMD", "-MF", "-MT", "-MQ"}


class Parts(NamedTuple):
    compiles: list[list[Option]]
    link: list[Option] | None


def _object_name(source: str) -> str:
    return os.path.splitext(os.path.basename(source))[0] + ".o"


def _is_all_hip(options: Sequence[Option]) -> bool:
    """hipcc puts `-x hip` before each source."""
    said = [option for option in options if option.name in ("", "-x")]
    sources = (option.name or (option.value or "").endswith(SOURCE_SUFFIXES) for option in said)
    return {option for option in said if option.name} == {*said[:1]} == {
        Option("-x", "hip")
    } and all(sources)


def _sources(family: str, options: Sequence[Option]) -> list[str]:
    inputs = [value or "" for name, value in options if not name]
    if family == "nvcc" and "-x" in dict(options):  # it applies to every input
        return inputs
    if family == "clang" and _is_all_hip(options):
        return inputs
    # A word that is neither may be the value of an option that we do not know.
    others = [path for path in inputs if not path.endswith(SOURCE_SUFFIXES)]
    if "-x" in dict(options) or not all(map(_LINKER_INPUT.fullmatch, others)):
        raise NotUnderstood
    return [path for path in inputs if path not in others]


def _compiles_only(options: Sequence[Option], sources: Sequence[str]) -> Parts:
    last = dict(options)
    inputs = [value for name, value in options if not name]
    if inputs != sources or last.keys() & {"-o", "-MF"}:
        raise NotUnderstood
    shared = [option for option in options if option.name not in ("", "-odir")]
    outputs = [os.path.join(last.get("-odir") or "", _object_name(source)) for source in sources]
    if len(set(outputs)) < len(outputs):
        raise NotUnderstood
    pairs = zip(sources, outputs, strict=True)
    return Parts(
        [[*shared, Option("", source), Option("-o", output)] for source, output in pairs], None
    )


def _compiles_and_link(options: Sequence[Option], sources: Sequence[str], folder: str) -> Parts:
    if dict(options).keys() & {*_DEPENDENCY_OPTIONS, "-dlto"}:
        raise NotUnderstood
    objects = {}
    for number, source in enumerate(sources):
        os.makedirs(f"{folder}/{number}", exist_ok=True)
        objects[source] = f"{folder}/{number}/{_object_name(source)}"
    shared = [option for option in options if option.name not in ("", "-o", "-lib", "-link")]
    compiles = [
        [*shared, Option("-c"), Option("", source), Option("-o", output)]
        for source, output in objects.items()
    ]
    link = [
        Option(name, value if name else objects.get(value or "", value))
        for name, value in options
        if name != "-x"
    ]
    if Option("-x", "hip") in options or any(source.endswith(".hip") for source in sources):
        link.append(Option("--hip-link"))  # the objects do not tell clang that they need it
    return Parts(compiles, link)


def split(family: str, options: Sequence[Option], folder: str) -> Parts:
    """Objects that are only linked go to `folder`. Raises `NotUnderstood`."""
    if not (sources := _sources(family, options)):
        raise NotUnderstood
    if COMPILE_ONLY & dict(options).keys():
        parts = _compiles_only(options, sources)
    else:
        parts = _compiles_and_link(options, sources, folder)
    for part in parts.compiles:
        read_command(family, part, probe=False)
    return parts
