"""A stage's cells: which are built, with which settings, and why the others are not."""

from collections.abc import Iterable, Iterator
from itertools import groupby, product
from math import prod

from manyforge.accelerators import accelerator_of
from manyforge.errors import UsageError
from manyforge.frameworks import torch_builds
from manyforge.model.cell import Cell
from manyforge.model.job import LeftOut
from manyforge.model.platform import Platform
from manyforge.model.versions import USUAL_PYTHONS
from manyforge.plan.facts import Facts
from manyforge.plan.pairing import Built, paired
from manyforge.plan.stages import ResolvedStage
from manyforge.plan.torch_choice import Point
from manyforge.settings.model import Selector, Settings, Stage

MOST_JOBS = 10_000
MOST_CELLS = 10 * MOST_JOBS


def selects(selector: Selector, cell: Cell) -> bool:
    return (
        (not selector.python or cell.python in selector.python)
        and (not selector.cuda or cell.accelerator.version in selector.cuda)
        and (not selector.torch or torch_builds.is_one_of(cell.torch, selector.torch))
        and (not selector.platform or cell.platform.tag in selector.platform)
        and (not selector.stage or cell.stage in selector.stage)
    )


def too_many(count: str) -> UsageError:
    return UsageError(
        f"the settings give {count}, and the limit is {MOST_JOBS:,} jobs",
        next_step="shorten the lists of `python`, `torch` and `cuda`, or plan a part with flags",
    )


def check_size(stages: Iterable[ResolvedStage]) -> None:
    """Refuse a matrix that is too large even to look through."""
    defaults = {"python": len(USUAL_PYTHONS)}
    cells = sum(
        prod(len(values) or defaults.get(axis, 1) for axis, values in stage.axes.items())
        for stage in stages
        if not stage.absent
    )
    if cells > MOST_CELLS:
        raise too_many(f"{cells:,} cells")


def cells_of(stage: ResolvedStage, facts: Facts) -> Iterator[Cell]:
    platforms = map(Platform.of_tag, stage.axes["platform"])
    guesses = facts.guesses(stage.name)
    for platform, torch in product(platforms, stage.axes["torch"] or (None,)):
        usual_torch = torch or facts.torches(stage.name)[0]
        pythons = stage.axes["python"] or facts.default_pythons(stage.name, usual_torch)
        for said, python in product(stage.axes["cuda"] or (None,), pythons):
            named = bool(stage.axes["python"]) or facts.keeps_every_cell
            guessed, cuda = guesses.torch_and_cuda(Point(platform, said, python), named=named)
            yield Cell(
                stage=stage.name,
                platform=platform,
                python=python,
                accelerator=accelerator_of(cuda or default_cuda(torch or guessed, platform, facts)),
                torch=torch or guessed,
            )


def default_cuda(torch: str | None, platform: Platform, facts: Facts) -> str:
    return (torch and torch_builds.pypi_cuda(torch, platform.arch)) or facts.default_cuda


def describe(selector: Selector) -> str:
    said = [(key, getattr(selector, key)) for key in ("stage", "platform", "python")]
    for key, versions in groupby(selector.cuda, lambda one: accelerator_of(one).key):
        said.append((key, [version.removeprefix(key) for version in versions]))
    said.append(("torch", selector.torch))
    return ", ".join(f"{key} {' or '.join(values)}" for key, values in said if values)


class CellSettings:
    """The settings of a stage's cells. Cells under the same overrides share one object."""

    def __init__(self, stage: ResolvedStage, flags: Settings, facts: Facts) -> None:
        self._stage = stage
        self._flags = flags
        self._facts = facts
        self._known: dict[tuple[int, ...], Stage] = {}

    def of(self, cell: Cell) -> Built | LeftOut:
        overrides = self._stage.settings.override
        applying = tuple(place for place, one in enumerate(overrides) if selects(one.when, cell))
        if applying not in self._known:
            self._known[applying] = self._merge(applying)
        settings = self._facts.guesses(cell.stage).refined(self._known[applying], cell)
        built = paired(cell, settings)
        rule = next((one for one in settings.exclude if selects(one, cell)), None)
        reason = f"excluded: {describe(rule)}" if rule else self._refusal(*built)
        return LeftOut(stage=cell.stage, reason=reason, cell=cell) if reason else built

    def _merge(self, applying: tuple[int, ...]) -> Stage:
        settings, own_archs = self._stage.settings, self._stage.has_own_archs
        for place in applying:
            changes = self._stage.settings.override[place].said()
            del changes["when"]
            settings, own_archs = settings.refined(changes), own_archs or "gpu_archs" in changes
        flags = self._flags.said()
        changes = {key: flags[key] for key in ("env", "image", "gpu_archs") if flags.get(key)}
        if own_archs and settings.gpu_archs and self._flags.gpu_archs:
            asked = set(map(_gpu_of, self._flags.gpu_archs))
            changes["gpu_archs"] = tuple(a for a in settings.gpu_archs if _gpu_of(a) in asked)
        return settings.refined(changes)

    def _refusal(self, cell: Cell, settings: Stage) -> str | None:
        if reason := cell.accelerator.refusal(cell.platform.arch, vars(settings)):
            return reason
        if reason := _missing_torch(cell, settings) or self._facts.refusal_of(
            cell.stage, cell.python
        ):
            return reason
        if settings.tag == "abi3" and settings.build == "wheel" and cell.python.endswith("t"):
            return 'abi3 does not cover free-threaded Python; override tag = "" for it'
        if self._flags.gpu_archs and not settings.gpu_archs and cell.accelerator.uses_gpu:
            return f"its own gpu-archs have none of {', '.join(self._flags.gpu_archs)}"
        return None


def _gpu_of(arch: str) -> str:
    return arch.removesuffix("+PTX")


def _missing_torch(cell: Cell, settings: Stage) -> str | None:
    if cell.torch is None:
        return None
    cuda, arch = cell.accelerator.version, cell.platform.arch
    added = [
        build
        for build in settings.extra_torch_builds
        if cuda in build.cuda and torch_builds.is_one_of(cell.torch, build.torch)
    ]
    if torch_builds.is_newer_than_table(cell.torch) or any(cell.python in b.python for b in added):
        return None
    name = f"torch {cell.torch}" + ("" if arch == "x86_64" else f" on {arch}")
    release = torch_builds.release(cell.torch, arch)
    if release is None:
        return None if added else f"{name} is not in the table; see `extra-torch-builds`"
    if not release.build_for(cuda) and not added:
        key = cell.accelerator.key
        kin = [one.removeprefix(key) for one in release.cudas if accelerator_of(one).key == key]
        others = f", only {', '.join(kin)}" if kin else ""
        return f"{name} has no known build for {cell.accelerator.title}{others}"
    if cell.python not in release.pythons:
        return f"{name} has no build for Python {cell.python}, only {', '.join(release.pythons)}"
    return None
