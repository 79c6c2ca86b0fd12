"""Which torch a stage gets, where the project needs one and the settings name none."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, groupby, product

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from manyforge.accelerators import accelerator_of
from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.errors import UsageError
from manyforge.frameworks import torch_builds
from manyforge.frameworks.torch_removals import STANDARDS, TorchLimit
from manyforge.model.accelerator import CPU
from manyforge.model.platform import Platform
from manyforge.model.versions import numbers
from manyforge.plan.stages import ResolvedStage
from manyforge.project.build import CUDA_OF_MAJOR, Build
from manyforge.project.fact import Fact
from manyforge.project.torch_limits import old_architecture
from manyforge.settings.model import Options, Settings
from manyforge.wheels.requirements import requirements_on

STEPS_BACK = 2
_INSTALLS_TORCH = re.compile(r"\b(pip3?|conda|mamba)\b.*\b(install\b.*\btorch|-r\s)")


@dataclass(frozen=True)
class Target:
    """A cell that has no torch yet."""

    platform: Platform
    cuda: str | None  # None: that of the torch's build on PyPI
    python: str


def open_requirements(stage: ResolvedStage, build: Build) -> list[Requirement] | None:
    """Return the bounds on the stage's torch, or None if manyforge is not to choose one."""
    settings = stage.settings
    if stage.discovered or settings.build != "wheel" or not stage.has_one_folder:
        return None
    if stage.axes["torch"] or "torch" in settings.said() or not build.use_of_torch:
        return None
    declared = [fact.value for fact in build.torch_requirements]
    if any(re.match(r"torch\b(?![-_.])", line) for line in settings.dependencies):
        # That setting replaces the wheel's own requirement, so only the build's is left.
        declared = [fact.value for fact in build.package.build_requires if fact.value in declared]
    required = [*declared, *requirements_on("torch", settings.requires)]
    return None if _installs_its_own(stage.tables, required) else required


def limits_of_code(stage: ResolvedStage, build: Build, last: str | None) -> list[Fact[TorchLimit]]:
    """The strictest first. Settings that name a later standard may replace the project's flag."""
    said = str([table.said() for table in stage.tables])
    named = map(int, re.findall(r"(?:\+\+|_STANDARD\W+)(17|2\d)", said))
    limits, standard = list(build.removed_from_torch), build.cxx_standard
    if standard and standard.value in STANDARDS:
        # Where the settings rule out the torch for C++14, that for C++17 is nearer than the newest.
        used = max([standard.value, *named])
        limits += (standard.showing(limit) for year, limit in STANDARDS.items() if year >= used)
    if last and build.use_of_torch:
        limits.append(build.use_of_torch.showing(TorchLimit(last, "can avoid that error")))
    is_forced = any(table.force_gpu_archs for table in stage.tables)
    if not (is_forced or stage.axes["cuda"]) and (old := old_architecture(build.package.scripts)):
        limits.append(old)
    return sorted(limits, key=lambda limit: numbers(limit.value.last))


def cuda_for(torch: str, arch: str, major: int | None) -> str | None:
    """Return the CUDA of that torch on PyPI, unless it also has a build for another `major`."""
    on_pypi, release = torch_builds.pypi_cuda(torch, arch), torch_builds.release(torch, arch)
    builds = (on_pypi, CUDA_OF_MAJOR.get(major or 0), *reversed(release.cudas if release else ()))
    fitting = (
        cuda
        for cuda in filter(None, builds)
        if cuda.startswith(f"{major}.") and release and release.build_for(cuda)
    )
    return next(fitting, on_pypi)


def _installs_its_own(tables: Sequence[Options], required: Iterable[Requirement]) -> bool:
    """Whether the settings or the project bring in a particular build of torch."""
    lines = (line for table in tables for line in table.before_all + table.before_build)
    return (
        any(wanted.url or "+" in str(wanted.specifier) for wanted in required)
        or any(requirements_on("torch", override.requires) for override in tables[1:])
        or any(map(_INSTALLS_TORCH.search, lines))
        or any("INDEX" in name for table in tables for name in (*table.env, *table.pass_env))
    )


@dataclass(frozen=True, kw_only=True)
class TorchChoice:
    stage: ResolvedStage
    flags: Settings
    requirements: Sequence[Requirement]
    default_pythons: Sequence[str]
    promised_pythons: Sequence[str]  # the default ones, if the project has `requires-python`
    refused_pythons: Collection[str]  # which the settings name, and the project rules out
    fixed_cuda: str | None  # the default CUDA, where it cannot follow the torch
    cuda_major: int | None = None  # that the project's requirements name
    limits: Sequence[Fact[TorchLimit]] = ()  # of the project's code, the strictest first

    def limits_kept_by(self, torch: str) -> list[Fact[TorchLimit]]:
        return [limit for limit in self.limits if limit.value.admits(torch)]

    @cached_property
    def preferred(self) -> str | None:
        """The one torch for all cells, if there is such a torch."""
        return next(filter(None, map(self._best_among, self._ranks)), None)

    @cached_property
    def _ranks(self) -> list[list[str]]:
        """The candidates in groups. Those that a guess speaks against are a last resort."""

        def objections(torch: str) -> tuple[int, bool]:
            on_pypi = numbers(torch_builds.pypi_cuda(torch, "x86_64") or "")[:1]
            is_free = self.cuda_major is None or self.fixed_cuda or self.stage.axes["cuda"]
            return -len(self.limits_kept_by(torch)), not (is_free or on_pypi == (self.cuda_major,))

        ranked = groupby(sorted(self._candidates, key=objections), objections)
        return [list(torches) for _, torches in ranked]

    def _best_among(self, candidates: list[str]) -> str | None:
        fitting = (
            torch
            for targets, torch in product(filter(None, self._matrices()), candidates)
            if self._fits_all(torch, targets)
        )
        if (newest := next(fitting, None)) is None:
            return None
        # A project's oldest Python is worth a small step back, but not a torch from years ago.
        recent = candidates[candidates.index(newest) :][: STEPS_BACK + 1]
        promised = self._targets(self.stage.axes, self.promised_pythons)
        return next((torch for torch in recent if self._fits_all(torch, promised)), newest)

    def torch_and_cuda(self, target: Target) -> tuple[str | None, str | None]:
        """A default Python gets the preferred torch, and is left out if that torch lacks it."""
        target = replace(target, cuda=target.cuda or self.fixed_cuda)
        may_differ = self.stage.axes["python"] and not self.stage.settings.tag
        torch = self._best_for(target) if may_differ or not self.preferred else self.preferred
        if torch or target.cuda:
            return torch, target.cuda
        return self._best_for(replace(target, cuda=DEFAULT_CUDA)), DEFAULT_CUDA

    def fallback(self, target: Target) -> str:
        """A requirement for a CUDA that no fitting torch has: PyPI's for the same major version."""
        for torch in chain(*self._ranks):
            on_pypi = torch_builds.pypi_cuda(torch, target.platform.arch) or CPU
            same_major = numbers(on_pypi)[:1] == numbers(target.cuda or CPU)[:1]
            if same_major and self._fits(torch, replace(target, cuda=CPU)):
                return f"torch=={torch}"
        return "torch"

    def _matrices(self) -> Iterator[list[Target]]:
        """Yield sets of targets for one torch to serve, the most desirable first.

        A narrowed run tries the whole matrix first, so that its wheels agree with the others.
        """
        axes, written = self.stage.axes, self.stage.written_axes
        whole = {
            key: written[key] if {*axes[key]} <= {*written[key]} else axes[key] for key in axes
        }
        for matrix in (whole, axes):
            if named := matrix["python"]:
                allowed = [python for python in named if python not in self.refused_pythons]
                yield self._targets(matrix, allowed)
            else:  # one of the default Pythons is enough
                for python in reversed(self.default_pythons):
                    yield self._targets(matrix, [python])

    def _targets(self, axes: Mapping[str, Sequence[str]], pythons: Sequence[str]) -> list[Target]:
        platforms = map(Platform.of_tag, axes["platform"])
        cudas = axes["cuda"] or (self.fixed_cuda,)
        return [Target(*values) for values in product(platforms, cudas, pythons)]

    def _best_for(self, target: Target) -> str | None:
        choices = filter(None, chain([self.preferred], *self._ranks))
        return next((torch for torch in choices if self._fits(torch, target)), None)

    @cached_property
    def _candidates(self) -> list[str]:
        """The versions to try, newest first. A minor version stands for its first release."""
        bounds = (bound for wanted in self.requirements for bound in wanted.specifier)
        named = (bound.version for bound in bounds if bound.operator in ("==", ">=", "~="))
        versions = {Version(torch): torch for torch in torch_builds.known_versions()}
        for text in named:
            try:
                version = Version(text.removesuffix(".*"))
            except InvalidVersion:
                continue
            if len(version.release) in (2, 3):
                versions[version] = str(version)
        return [versions[version] for version in sorted(versions, reverse=True)]

    def _fits_all(self, torch: str, targets: Iterable[Target]) -> bool:
        return all(self._fits(torch, target) for target in targets)

    @cached_property
    def _fits(self) -> Callable[[str, Target], bool]:
        return cache(self._has_build_for)

    def _has_build_for(self, torch: str, target: Target) -> bool:
        if not self._allowed(target).contains(torch, prereleases=True):
            return False
        release = torch_builds.release(torch, target.platform.family)
        if release is None:
            return torch_builds.is_newer_than_table(torch)
        if target.python not in release.pythons:
            return False
        if target.cuda:
            return target.cuda == CPU or bool(release.build_for(target.cuda))
        cuda = cuda_for(torch, target.platform.arch, self.cuda_major) or CPU
        return cuda != CPU and self._suits_settings(cuda)

    def _allowed(self, target: Target) -> SpecifierSet:
        python = target.python.removesuffix("t")
        environment = {
            "python_version": python,
            "python_full_version": f"{python}.99",
            **target.platform.markers,
            "extra": "",
        }
        applying = (wanted for wanted in self.requirements if _applies(wanted, environment))
        return SpecifierSet(",".join(str(wanted.specifier) for wanted in applying))

    def _suits_settings(self, cuda: str) -> bool:
        toolkit, tables = accelerator_of(cuda), (*self.stage.tables, self.flags)
        try:
            for table in tables:
                toolkit.targets(table.gpu_archs, cell=toolkit, torch=True)
        except UsageError:
            return False
        return not any(table.gcc and toolkit.gcc_refusal(table.gcc) for table in tables)


def _applies(requirement: Requirement, environment: dict[str, str]) -> bool:
    try:
        return not requirement.marker or requirement.marker.evaluate(environment)
    except (ValueError, KeyError):  # the installer will report that marker
        return True
