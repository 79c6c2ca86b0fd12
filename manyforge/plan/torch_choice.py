"""Which torch a stage gets, where the project needs one and the settings name none."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from manyforge.accelerators import accelerator_of
from manyforge.errors import UsageError
from manyforge.frameworks import torch_builds
from manyforge.model.accelerator import CPU
from manyforge.model.platform import Platform
from manyforge.model.versions import numbers
from manyforge.settings.model import Options
from manyforge.wheels.requirements import requirements_on

STEPS_BACK = 2
_INSTALLS_TORCH = re.compile(r"\b(pip3?|conda|mamba)\b.*\b(install\b.*\btorch|-r\s)")


@dataclass(frozen=True)
class Point:
    """A cell that has no torch yet."""

    platform: Platform
    cuda: str | None  # None: that of the torch's build on PyPI
    python: str


def is_left_to_us(tables: Sequence[Options], declared: Iterable[Requirement]) -> bool:
    """False where the settings or the project bring in a particular build in their own way."""
    stage, *overrides = tables
    lines = (line for table in tables for line in table.before_all + table.before_build)
    own = [*declared, *requirements_on("torch", stage.requires)]
    return not (
        any(one.url or "+" in str(one.specifier) for one in own)
        or any(requirements_on("torch", table.requires) for table in overrides)
        or any(map(_INSTALLS_TORCH.search, lines))
        or any("INDEX" in name for table in tables for name in (*table.env, *table.pass_env))
    )


def _applies(requirement: Requirement, machine: dict[str, str]) -> bool:
    try:
        return not requirement.marker or requirement.marker.evaluate(machine)
    except (ValueError, KeyError):  # the installer will report that marker
        return True


class TorchChoice:
    def __init__(
        self,
        requirements: Sequence[Requirement],
        tables: Sequence[Options],
        wishes: Sequence[Sequence[Point]],
        welcome: Sequence[Point],
    ) -> None:
        """One torch must serve all points of a wish. The first wish that can be met counts."""
        self._requirements = requirements
        self._tables = tables
        self._wishes = wishes
        self._welcome = welcome
        self._fits = cache(self._fits_point)

    @cached_property
    def usual(self) -> str | None:
        fitting = (
            torch
            for wish, torch in product(filter(None, self._wishes), self._candidates)
            if all(self._fits(torch, point) for point in wish)
        )
        if (newest := next(fitting, None)) is None:
            return None
        # A project's oldest Python is worth a small step back, but not a torch from years ago.
        recent = self._candidates[self._candidates.index(newest) :][: STEPS_BACK + 1]
        serving = (one for one in recent if all(self._fits(one, point) for point in self._welcome))
        return next(serving, newest)

    def for_point(self, point: Point) -> str | None:
        """The usual one, else the newest that has this build."""
        choices = (self.usual, *self._candidates) if self.usual else self._candidates
        return next((torch for torch in choices if self._fits(torch, point)), None)

    def stand_in(self, point: Point) -> str:
        """For a CUDA that no fitting torch has: one from PyPI for the same major version."""
        for torch in self._candidates:
            theirs = torch_builds.pypi_cuda(torch, point.platform.arch) or CPU
            if numbers(theirs)[:1] == numbers(point.cuda or CPU)[:1] and self._fits(
                torch, Point(point.platform, CPU, point.python)
            ):
                return f"torch=={torch}"
        return "torch"

    @cached_property
    def _candidates(self) -> list[str]:
        """Newest first. A minor version of the table stands for its first release."""
        bounds = (one for wanted in self._requirements for one in wanted.specifier)
        named = (
            one.version.removesuffix(".*") for one in bounds if one.operator in ("==", ">=", "~=")
        )
        versions = {Version(torch): torch for torch in torch_builds.known_versions()}
        for torch in named:
            try:
                if len(Version(torch).release) in (2, 3):
                    versions[Version(torch)] = str(Version(torch))
            except InvalidVersion:
                continue
        return [versions[version] for version in sorted(versions, reverse=True)]

    def _fits_point(self, torch: str, point: Point) -> bool:
        if not self._allowed(point).contains(torch, prereleases=True):
            return False
        arch = point.platform.arch
        release = torch_builds.release(torch, arch)
        if release is None:
            return torch_builds.is_newer_than_table(torch)
        if point.python not in release.pythons:
            return False
        if point.cuda:
            return point.cuda == CPU or bool(release.build_for(point.cuda))
        return release.pypi != CPU and self._suits_settings(release.pypi)

    def _allowed(self, point: Point) -> SpecifierSet:
        python = point.python.removesuffix("t")
        machine = {
            "python_version": python,
            "python_full_version": f"{python}.99",
            "platform_machine": point.platform.arch,
            "platform_system": "Linux",
            "sys_platform": "linux",
            "extra": "",
        }
        applying = (one for one in self._requirements if _applies(one, machine))
        return SpecifierSet(",".join(str(one.specifier) for one in applying))

    def _suits_settings(self, cuda: str) -> bool:
        toolkit = accelerator_of(cuda)
        try:
            for table in self._tables:
                toolkit.targets(table.gpu_archs, cell=toolkit, torch=True)
        except UsageError:
            return False
        return not any(table.gcc and toolkit.gcc_refusal(table.gcc) for table in self._tables)
