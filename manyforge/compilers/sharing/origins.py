"""Whose code a file is. Whatever is not recognised is the project's."""

import os
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache, cached_property

from manyforge.compilers.cache.disk import Disk
from manyforge.compilers.patterns import pattern
from manyforge.compilers.sharing.ctext import directives, header_names

_BINDING_MARKS = {"pybind11": "detail/common.h", "nanobind": "nb_defs.h"}
_TORCH_FOLDER = pattern(r"(.*/torch/include)/(?:ATen|c10|caffe2|fmt|torch)/")
_COMPILERS_OWN = pattern(r"/lib(64)?/gcc/|/include/c\+\+/|/(bits|gnu|sys|linux|asm|asm-generic)/")


class Origin(Enum):
    PROJECT = "project"
    TOOLCHAIN = "toolchain"  # the C and C++ libraries and CUDA's
    TORCH = "torch"  # those of its headers that do not include Python's
    BINDING = "binding"  # pybind11, nanobind and the rest of torch
    PYTHON = "python"


class Origins:
    def __init__(
        self,
        texts: Mapping[str, bytes],
        *,
        source: str,
        python_include: str,
        compilers_folders: Sequence[str],
        toolkit: str | None,
    ) -> None:
        self._texts = texts
        self._source = source
        self._python = python_include + "/"
        self._compilers = tuple(os.path.realpath(folder) + "/" for folder in compilers_folders)
        self._toolkit = (os.path.realpath(f"{toolkit}/include") + "/",) if toolkit else ()
        self._real: Callable[[str], str] = cache(Disk(python_include).real)
        self._by_place: Callable[[str], Origin] = cache(self._place)
        self.of: Callable[[str], Origin] = cache(self._origin)

    def is_toolchain(self, path: str) -> bool:
        return self._by_place(path) is Origin.TOOLCHAIN

    def _origin(self, path: str) -> Origin:
        origin = self._by_place(path)
        is_binding = origin is Origin.TORCH and self._real(path) in self._torch_bindings
        return Origin.BINDING if is_binding else origin

    def _place(self, path: str) -> Origin:
        real = self._real(path)
        if path in ("", self._source):
            return Origin.PROJECT
        if real.startswith(self._python):
            return Origin.PYTHON
        for name, mark in _BINDING_MARKS.items():
            above, inside, _ = real.rpartition(f"/{name}/")
            if inside and all(
                os.path.isfile(above + inside + file) for file in (mark, f"{name}.h")
            ):
                return Origin.BINDING
        if (torch := _TORCH_FOLDER.match(real)) and os.path.isfile(f"{torch[1]}/torch/extension.h"):
            return Origin.TORCH
        # Other libraries are installed beside the C library, so the folder alone does not tell.
        if real.startswith(self._toolkit) or (
            real.startswith(self._compilers)
            and (
                _COMPILERS_OWN.search(real) or b"GNU C Library" in self._texts.get(path, b"")[:1000]
            )
        ):
            return Origin.TOOLCHAIN
        return Origin.PROJECT

    @cached_property
    def _torch_bindings(self) -> set[str]:
        """torch's headers that include Python's or pybind11's, directly or not."""
        by_base: dict[str, list[str]] = {}
        for path in self._texts:
            by_base.setdefault(os.path.basename(path), []).append(self._real(path))
        includers: dict[str, set[str]] = {}
        for path, text in self._texts.items():
            if self._by_place(path) is Origin.TORCH:
                for name in header_names(directives(text)):
                    for header in by_base.get(name.rpartition("/")[2], ()):
                        if self._is_named(header, name):
                            includers.setdefault(header, set()).add(self._real(path))
        sides = (Origin.PYTHON, Origin.BINDING)
        waiting = [self._real(path) for path in self._texts if self._by_place(path) in sides]
        found: set[str] = set()
        while waiting:
            new = includers.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        return found

    def _is_named(self, header: str, name: str) -> bool:
        if header.startswith(self._python):
            return header == self._python + name
        return "/" in name and header.endswith("/" + name)
