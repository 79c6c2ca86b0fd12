"""What a compile read, and what it looked for: a new file can change an object too."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from manyforge.compilers.cache.changes import Changes
from manyforge.compilers.cache.digests import digest_bytes, digest_of, read_bytes, stamp_of
from manyforge.compilers.cache.disk import Disk, Found
from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.config import LINE_TABLE_STAMP
from manyforge.compilers.driver.command import PRE_INCLUDES
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing.ctext import directives, header_names
from manyforge.compilers.sharing.origins import Origins

# nvcc's generated code includes these, and its dependency file leaves them out.
GENERATED_INCLUDES = ("crt/host_runtime.h", "crt/storage_class.h", "fatbinary_section.h")
# `__has_include` of a name that a macro puts together. A plain `HAS_INCLUDE(x)` wrapper is fine.
_COMPUTED_PROBE = pattern(rb'(?i:has_include)\w*\s*\(\s*[^\s<"]')
_PROBE_WRAPPER = pattern(
    rb"define\s+\w*(?i:has_include)\w*\(\s*(\w+|\.\.\.)\s*\)[\s(]*"
    rb"(\d+|\w*(?i:has_include)\w*\(\s*\w+\s*\))[\s)]*$"
)
# A macro whose parameter is part of the name, or which is `__has_include` under another name.
_PROBE_BY_MACRO = pattern(
    rb"define\s+\w+\([^)]*\b(\w+)\b[^)]*\).*(?i:has_include)\w*\s*\(\s*<[^>]*\b\1\b"
    rb"|define\s+(?!\w*(?i:has_include))\w+\s+\w*(?i:has_include)\w*\s*$"
)
_DATED_FILE = pattern(rb'^\s*\.file\s+\d+\s+"([^"]*)"(?!%s$)' % LINE_TABLE_STAMP.encode(), re.M)
_NEVER_HEADERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/var/")


class Uncacheable(Exception):
    """The object is good, but nothing tells when it would be stale."""


class Inputs(NamedTuple):
    files: dict[str, str]  # every file read, the source first, with its digest
    python_files: list[str]  # those that are the interpreter's own
    times: dict[str, int]  # where the object holds a modification time
    search_path: list[str]
    includers: list[str]  # other folders where a quoted name may have been looked for
    names: list[str]  # each may have been looked for in each of those folders
    found: str  # digest of where they exist, outside the interpreter's folder
    found_in_python: list[str]
    stamps: dict[str, str]  # a file that still has its stamp need not be read again


def _modified(path: str) -> int:
    try:
        return int(os.stat(path).st_mtime)
    except OSError:
        return -1


NO_INPUTS = Inputs({}, [], {}, [], [], [], "", [], {})


class Difference(NamedTuple):
    reason: str = ""  # what changed outside the interpreter's folder
    python_files: bool = False  # one of the interpreter's headers that were read is another now
    python_names: frozenset[str] = frozenset()  # headers that only one of the interpreters has
    shadowing: bool = False  # ...and one of those is elsewhere on the search path too


def _look_up(inputs: Inputs, disk: Disk) -> tuple[Found, list[str]]:
    return disk.look_up(inputs.names, (*inputs.search_path, *inputs.includers))


def _has_changed(path: str, inputs: Inputs, disk: Disk) -> bool:
    untouched = path in inputs.stamps and inputs.stamps[path] == disk.stamp(path)
    return not untouched and disk.digest(path) != inputs.files[path]


def compare(inputs: Inputs, disk: Disk) -> Difference:
    pythons = set(inputs.python_files)
    for number, path in enumerate(inputs.files):
        if path not in pythons and _has_changed(path, inputs, disk):
            return Difference("a header changed" if number else "the source changed")
    if any(_modified(path) != seconds for path, seconds in inputs.times.items()):
        return Difference("a time in the line information changed")
    outside, inside = _look_up(inputs, disk)
    if digest_of(outside) != inputs.found:
        return Difference("a header appeared or went")
    names = frozenset(inside).symmetric_difference(inputs.found_in_python)
    return Difference(
        python_files=any(_has_changed(path, inputs, disk) for path in pythons),
        python_names=names,
        shadowing=any(
            name in names and path.removesuffix(f"/{name}") in inputs.search_path
            for name, path in outside
        ),
    )


def dated_files(ptx: bytes) -> set[str]:
    """The files whose modification times are in the line table, where ptxas had no shim."""
    return set(map(os.fsdecode, _DATED_FILE.findall(ptx))) if b".file" in ptx else set()


def _line_table_files(recipe: Recipe) -> set[str]:
    kept = [name for name in os.listdir(recipe.scratch) if name.endswith(".ptx")]
    if not kept:
        raise Uncacheable
    return {path for name in kept for path in dated_files(read_bytes(f"{recipe.scratch}/{name}"))}


def _refuse_computed_probes(lines: bytes) -> None:
    for line in lines.splitlines() if b"has_include" in lines.lower() else ():
        computed = _COMPUTED_PROBE.search(line) and not _PROBE_WRAPPER.search(line)
        if computed or _PROBE_BY_MACRO.search(line):
            raise Uncacheable


def _names_of_files(files: Iterable[str], folders: Iterable[str]) -> set[str]:
    """The names under which `files` may have been included, for includes that a macro spells."""
    prefixes = {folder.rstrip("/") + "/" for folder in folders}
    return {
        file.removeprefix(prefix)
        for file in files
        for prefix in prefixes
        if file.startswith(prefix) or (prefix == "./" and not file.startswith("/"))
    }


def _names_asked_for(recipe: Recipe, texts: Mapping[str, bytes], origins: Origins) -> set[str]:
    """Whatever looks like a header's name in a directive or a flag."""
    options = recipe.passes[-1]
    flags = os.fsencode("\n".join(value or name for name, value in options))
    _refuse_computed_probes(re.sub(rb"(?m)^([\w(,)]+)=", rb"define \1 ", flags))
    names = header_names(flags).union(GENERATED_INCLUDES if recipe.toolkit else ())
    names.update(value or "" for name, value in options if name in PRE_INCLUDES)
    for path, text in texts.items():
        lines = directives(text)
        named = header_names(lines)
        if origins.is_toolchain(path):
            # Thrust has hundreds of these, and trying each in every folder would take seconds.
            folder = os.path.dirname(path)
            named = {f"{folder}/{name}" if name.startswith("../") else name for name in named}
        else:
            _refuse_computed_probes(lines)
        names |= named
    return {name for name in names if not name.startswith((recipe.scratch, *_NEVER_HEADERS))}


def record(
    recipe: Recipe,
    texts: Mapping[str, bytes],
    search_path: Sequence[str],
    origins: Origins,
    disk: Disk,
    *,
    changes: Changes,
) -> Inputs:
    """`texts` are the files read, the source first. Raises `Uncacheable`."""
    includers = {".", *(os.path.dirname(path) or "." for path in texts)}.difference(search_path)
    names = _names_asked_for(recipe, texts, origins) | _names_of_files(texts, {".", *search_path})
    dated = _line_table_files(recipe) if recipe.line_info else ()
    inputs = Inputs(
        files={path: digest_bytes(text) for path, text in texts.items()},
        python_files=[path for path in texts if disk.is_pythons(path)],
        times={path: _modified(path) for path in sorted(dated)},
        search_path=list(search_path),
        includers=sorted(folder for folder in includers if not disk.is_pythons(f"{folder}/")),
        names=sorted(names),
        found="",
        found_in_python=[],
        stamps={path: stamp for path in texts if (stamp := stamp_of(path))},
    )
    outside, inside = _look_up(inputs, disk)
    # After the stamps were taken, so that each stands for the text that was read.
    paths = {*texts, *(path for _, path in outside)}
    if any(path.endswith(".gch") for path in paths) or changes.affect(paths, disk.searched, names):
        raise Uncacheable
    inputs.files.update(_read_unlisted(inputs, set(map(len, texts.values())), outside, disk))
    return inputs._replace(found=digest_of(outside), found_in_python=inside)


def _read_unlisted(inputs: Inputs, sizes: set[int], found: Found, disk: Disk) -> dict[str, str]:
    """Files that count although the compiler does not list them.

    `#pragma once` skips a copy of a header that was read, for as long as it is a copy.
    """
    digests = set(inputs.files.values())
    read = set(map(disk.real, inputs.files))
    unlisted = {
        path: name
        for name, path in found
        if disk.real(path) not in read and (name in GENERATED_INCLUDES or disk.size(path) in sizes)
    }
    return {
        path: digest
        for path, name in unlisted.items()
        if (digest := disk.digest(path)) and (digest in digests or name in GENERATED_INCLUDES)
    }
