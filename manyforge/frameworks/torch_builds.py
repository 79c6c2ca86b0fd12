"""Which builds of torch exist, and where."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any

from packaging.specifiers import SpecifierSet

from manyforge.model.cell import Cell
from manyforge.model.versions import numbers

# Where a URL would stand, `torch:cu126` means that part of torch's own index.
OWN_TORCH_INDEX = "torch:"
_OWN_ADDRESS = "https://download.pytorch.org/whl/"


@dataclass(frozen=True)
class TorchRelease:
    pypi: str  # the CUDA version of the build on PyPI, or "cpu"
    cudas: tuple[str, ...]  # with the other accelerators
    pythons: tuple[str, ...]

    def build_for(self, cuda: str) -> str | None:
        """Return the matching build. One for ROCm serves all patches of its minor version."""
        return next((build for build in self.cudas if _minor(build) == _minor(cuda)), None)


Learned = Mapping[str, Mapping[str, TorchRelease]]  # by version, then by platform family
_learned: ContextVar[Learned] = ContextVar("learned")


@contextmanager
def knowing(releases: Learned) -> Iterator[None]:
    """Treat releases that an index described as rows of the table."""
    token = _learned.set(releases)
    try:
        yield
    finally:
        _learned.reset(token)


def _learned_of(version: str) -> Mapping[str, TorchRelease] | None:
    learned = _learned.get({})
    return learned.get(version, learned.get(version.removesuffix(".0")))


def _minor(cuda: str) -> list[str]:
    return cuda.split(".")[:2]


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("torch_builds.toml").read_text("utf-8"))


def known_versions() -> list[str]:
    return list(_table()["x86_64"])


@cache
def newest_known() -> str:
    return max(known_versions(), key=numbers)


def is_newer_than_table(version: str) -> bool:
    return numbers(version)[:2] > numbers(newest_known())[:2] and _learned_of(version) is None


def release(version: str, family: str) -> TorchRelease | None:
    learned = _learned_of(version)
    return _in_table(version, family) if learned is None else learned.get(family)


@cache
def _in_table(version: str, family: str) -> TorchRelease | None:
    rows = _table().get(family, {})
    full = [str(number) for number in (*numbers(version), 0)[:3]]
    row = rows.get(".".join(full)) or rows.get(".".join(full[:2]))
    if row is None:
        return None
    others = _table()["beside-cuda"].get(".".join(full[:2]), "") if family == "x86_64" else ""
    cudas = f"{row['cuda']} {others}".split()
    return TorchRelease(row["pypi"], tuple(cudas), tuple(row["python"].split()))


def pypi_cuda(version: str, family: str) -> str | None:
    """A torch newer than the table is expected to be like the newest in it."""
    found = release(newest_known() if is_newer_than_table(version) else version, family)
    return found.pypi if found else None


def newest_for(cell: Cell) -> str | None:
    """The newest torch that was published for the cell's Python, CUDA and platform."""
    for version in sorted(_table().get(cell.platform.family, {}), key=numbers, reverse=True):
        found = release(version, cell.platform.family)
        if found and cell.python in found.pythons and found.build_for(cell.accelerator.version):
            return str(version)
    return None


def current_on(day: date) -> str:
    """The newest torch of that day, or the oldest that is known."""
    out = (version for version, since in _table()["released"].items() if since <= day)
    return max(out, key=numbers, default=min(known_versions(), key=numbers))


def torch_index_for(cell: Cell) -> str | None:
    """Return the index with the cell's torch, or None if PyPI has that build."""
    if not cell.torch or cell.accelerator.version == pypi_cuda(cell.torch, cell.platform.family):
        return None
    return OWN_TORCH_INDEX + label_for(cell)


def label_for(cell: Cell) -> str:
    """Return the local version of the cell's torch, such as `cu126`."""
    found = release(cell.torch, cell.platform.family) if cell.torch else None
    build = found.build_for(cell.accelerator.version) if found else None
    return build if build and cell.accelerator.key == "rocm" else cell.accelerator.torch_label


def index_address(index: str) -> str:
    """Expand `torch:cu126` to a URL. uv's `--torch-backend` knows no CUDA newer than itself."""
    own = index.startswith(OWN_TORCH_INDEX)
    return _OWN_ADDRESS + index.removeprefix(OWN_TORCH_INDEX) if own else index


def is_range(value: str) -> bool:
    return not value[0].isdigit()


def is_one_of(version: str | None, wanted: Iterable[str]) -> bool:
    """`2.5` stands for every 2.5.x."""
    if version is None:
        return False
    return any(
        SpecifierSet(value).contains(version, prereleases=True)
        if is_range(value)
        else value in (version, f"{version}.0") or version.startswith(f"{value}.")
        for value in wanted
    )
