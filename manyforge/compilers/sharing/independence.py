"""Whether an object that was compiled with Python's headers does not depend on them.

This is a conservative reading of the preprocessed text, not a proof; docs/compile-once.md says what
it trusts.
"""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from manyforge.binaries import elf_layout
from manyforge.binaries.bounded_reader import BoundedReader
from manyforge.compilers.cache.digests import digest_bytes
from manyforge.compilers.cache.recipe import Recipe
from manyforge.compilers.driver.command import PRE_INCLUDES, spelled
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing import ctext
from manyforge.compilers.sharing.origins import Origin, Origins

PYTHONS_NAME = pattern(r"_?(Py[A-Z_]|PY_)")
_PYTHONS_SYMBOL = pattern(rb"(_ZL?[0-9]+)?_?Py[A-Z_]|__gnu_lto_slim")
_BINDING_NAMESPACES = ("pybind11", "nanobind")
_ALIAS = pattern(rb"\bnamespace\s+(\w+)\s*=\s*(?:::\s*)?(?:pybind11|nanobind)\s*;")
_TAG = pattern(rb"\b(?:struct|union)\s+(_\w+)")
# What `PYBIND11_MODULE` becomes, up to the body that the project wrote.
_MODULE_HEAD = pattern(
    rb"(?:module_def\s+)?pybind11_(?:module_def|exec)_.*?\bpybind11_init_\w+\s*\([^;{]*\{", re.S
)
# Python-side headers define these only for compilers that lack them.
_BUILT_IN = pattern(r"static_assert|__has_\w+")
_DECLARED, _PYTHONS_OWN = "declared", "python"
_PYTHON_SIDE = (Origin.PYTHON, Origin.BINDING)


class DependsOnPython(Exception):
    """The object may differ under another interpreter; the argument says why."""


class PythonIndependence(NamedTuple):
    """What another interpreter's build must find unchanged to use the object."""

    text: list[str]  # for each pass, the digest of the project's and torch's preprocessed text
    used: list[str]  # the words in the project's preprocessed text
    mentioned: list[str]  # the words in its files and flags, before preprocessing
    tested: list[str]  # the words in the directives of torch's Python-free headers
    named: list[str]  # the headers that its files ask for
    macros: list[str]  # all that the Python-side headers may define
    headers: list[str]  # the interpreter's headers that are included from outside them
    outline: dict[str, str] | None  # see `outline_of_python`


def refuse_dependent_object(recipe: Recipe, content: bytes) -> None:
    if recipe.debug:
        raise DependsOnPython("its debug information describes Python")
    file, is_elf = BoundedReader.whole(io.BytesIO(content)), content.startswith(elf_layout.MAGIC)
    symbols = elf_layout.read_layout(file).symbol_names() if is_elf else None
    if symbols is None or any(map(_PYTHONS_SYMBOL.match, symbols)):
        raise DependsOnPython("it uses Python")


def _by_origin(preprocessed: bytes, origins: Origins) -> tuple[dict[Origin, bytes], str]:
    """The text of each origin, and the digest of what must not depend on the interpreter."""
    parts: dict[Origin, list[bytes]] = {origin: [] for origin in Origin}
    digest = hashlib.sha256()
    for chain, text in ctext.stretches(preprocessed):
        origin = origins.of(chain[-1])
        if origin is Origin.PROJECT and any(origins.of(file) is Origin.PYTHON for file in chain):
            origin = Origin.PYTHON  # a library that only some interpreters bring along
        parts[origin].append(text)
        if origin in (Origin.PROJECT, Origin.TORCH):
            digest.update(text)
    return {origin: b"".join(texts) for origin, texts in parts.items()}, digest.hexdigest()


def _used_words(text: Mapping[Origin, bytes]) -> set[str]:
    """The project's words; none may be a name that only Python-side headers declare."""
    project = ctext.bare_code(text[Origin.PROJECT])
    python, binding = (ctext.bare_code(text[origin]) for origin in _PYTHON_SIDE)
    aliases = {*_ALIAS.findall(binding), *_ALIAS.findall(project)}
    project = _ALIAS.sub(b" ", project)
    # An alias such as `py` is also a common variable, so it counts only as a namespace.
    for alias in aliases:
        if re.search(rb"\b%s\s*::|\bnamespace\b[^;{]*\b%s\s*;" % (alias, alias), project):
            raise DependsOnPython("it uses Python")
    used = ctext.words(project)
    declared = ctext.declared_names(python + b";" + binding, closed=_BINDING_NAMESPACES)
    certain = {*filter(PYTHONS_NAME.match, declared), *_BINDING_NAMESPACES}
    certain |= {tag.decode() for tag in _TAG.findall(python)}
    if used & certain:
        raise DependsOnPython("it uses Python")
    for name in (used & declared) - {alias.decode() for alias in aliases}:
        word = re.compile(rb"%s\b(?<!\w%s)" % (name.encode(), name.encode()))
        if not (word.search(text[Origin.TOOLCHAIN]) or word.search(text[Origin.TORCH])):
            raise DependsOnPython("it uses Python")
    return used


def text_beside_binding(preprocessed: bytes, origins: Origins) -> str:
    """The digest of all that can shape a pass's device code. Raises `DependsOnPython`.

    The project may use pybind11's public names, which only the host can run. It may not reach
    through them to Python's structures, whose sizes a kernel could take.
    """
    text, _ = _by_origin(preprocessed, origins)
    project = _MODULE_HEAD.sub(b"{", text[Origin.PROJECT])
    code = ctext.bare_code(project)
    spellings = b"|".join({b"pybind11", *_ALIAS.findall(text[Origin.BINDING] + code)})
    binding = rb"\b(?:%s)\s*::\s*" % spellings
    measured = rb"\b(?:sizeof|_*alignof_*|__builtin_offsetof)\b[^;{]*" + binding
    if re.search(rb"%s(?:template\s+)?detail\b|\bmodule_def\b|%s" % (binding, measured), code):
        raise DependsOnPython("it uses Python")
    _used_words({**text, Origin.PROJECT: re.sub(binding + rb"\w+", b" ", code)})
    return digest_bytes(project + text[Origin.TORCH])


def outline_of_python(
    recipe: Recipe, headers: Sequence[str], origins: Origins
) -> dict[str, str] | None:
    """Each name that including the interpreter's headers brings, with a digest of its meaning.

    The interpreter's own macros are only marked as such: equal definitions can still differ
    through the macros that they use.
    """
    options = [option for option in recipe.passes[-1] if option.name not in PRE_INCLUDES]
    source = f"{recipe.scratch}/outline{os.path.splitext(recipe.source)[1]}"
    with open(source, "w") as stream:
        stream.writelines(f"#include <{name}>\n" for name in ("Python.h", *headers))
    done = recipe.host.run([*spelled(options), "-E", "-dD", source])
    if done.returncode:
        return None
    outline = {}
    code = []
    for chain, text in ctext.stretches(done.stdout):
        own = origins.of(chain[-1]) is Origin.PYTHON
        for name, meaning in re.findall(rb"(?m)^#define (\w+)(.*)", text):
            outline[name.decode()] = _PYTHONS_OWN if own else digest_bytes(meaning)[:8]
        code.append(re.sub(rb"(?m)^#.*", b"", text))
    declared = ctext.declared_names(ctext.bare_code(b"".join(code)))
    return {**dict.fromkeys(declared, _DECLARED), **outline}


def examine(
    recipe: Recipe,
    passes: Iterable[bytes],
    texts: Mapping[str, bytes],
    origins: Origins,
    found_in_python: Sequence[str],
) -> PythonIndependence:
    """`passes` are the preprocessed texts and `texts` the files read. Raises `DependsOnPython`."""
    digests, used = [], set()
    for preprocessed in passes:
        text, digest = _by_origin(preprocessed, origins)
        digests.append(digest)
        used |= _used_words(text)
    files: dict[Origin, list[bytes]] = {origin: [] for origin in Origin}
    for path, content in texts.items():
        files[origins.of(path)].append(content)
    defines = [value or "" for options in recipe.passes for name, value in options if name == "-D"]
    defines += [name for name, _ in recipe.passes[-1] if name.startswith("-Wp,")]
    project = [*files[Origin.PROJECT], *(os.fsencode(f"#define {define}") for define in defines)]
    python_side = map(ctext.bare_code, [*files[Origin.PYTHON], *files[Origin.BINDING]])
    torch = re.sub(rb"(?m)^include.*", b"", b"\n".join(map(ctext.directives, files[Origin.TORCH])))
    named = ctext.header_names(_directives(project))
    read = {os.path.basename(path) for path in texts if origins.of(path) is Origin.PYTHON}
    asked_for = (named | ctext.header_names(_directives(files[Origin.BINDING]))).intersection(
        found_in_python
    )
    headers = sorted(header for header in asked_for if os.path.basename(header) in read)
    macros = ctext.macro_names(ctext.directives(b"\n".join(python_side)))
    return PythonIndependence(
        text=sorted(digests),
        used=sorted(used),
        mentioned=sorted(ctext.words(b"\n".join(map(ctext.bare_code, project)))),
        tested=sorted(ctext.words(torch)),
        named=sorted(named),
        macros=sorted(name for name in macros if not _BUILT_IN.fullmatch(name)),
        headers=headers,
        outline=outline_of_python(recipe, headers, origins),
    )


def _directives(files: Iterable[bytes]) -> bytes:
    return b"\n".join(ctext.directives(ctext.without_comments(text)) for text in files)


def _declared_by_one(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    return {name for name in old.keys() ^ new.keys() if (old.get(name) or new[name]) == _DECLARED}


def meets_new_declarations(independence: PythonIndependence, outline: Mapping[str, str]) -> bool:
    """Whether the project uses a name that only one of the interpreters' headers declares."""
    return not _declared_by_one(independence.outline or {}, outline).isdisjoint(independence.used)


def macro_in_reach(independence: PythonIndependence, outline: Mapping[str, str]) -> str | None:
    """A macro that may differ between the interpreters and that the project's code may reach.

    If there is none, preprocessing would give the same text, and need not be done.
    """
    old = independence.outline or {}
    # Python defines some, such as INT_MAX, only for systems that do not.
    same = {
        name
        for name, meaning in old.items()
        if meaning == outline.get(name) and meaning != _PYTHONS_OWN
    }
    differing = ({*old, *outline} - _declared_by_one(old, outline) | {*independence.macros}) - same
    pieces = set(independence.mentioned)
    direct = differing & {*pieces, *independence.tested}
    direct.update(filter(PYTHONS_NAME.match, pieces))
    if direct:
        return min(direct)
    return next((name for name in sorted(differing) if ctext.can_be_pasted(name, pieces)), None)
