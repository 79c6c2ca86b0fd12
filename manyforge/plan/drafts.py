"""Cells gathered into the jobs that will build them, and those jobs' ids."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from manyforge.model.cell import Cell, torch_tag
from manyforge.model.job import LeftOut
from manyforge.model.platform import Platform, this_platform
from manyforge.model.versions import numbers, python_tag
from manyforge.plan.facts import Facts
from manyforge.plan.matrix import CellSettings, cells_of, default_cuda
from manyforge.plan.pairing import Built, one_toolkit_each
from manyforge.plan.stages import ResolvedStage
from manyforge.settings.model import Settings, Stage


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A job before its needs are found and its defaults applied."""

    id: str
    other_ids: tuple[str, ...]  # that its cells would have without a guessed tag
    whole_id: str  # of the job that it becomes a part of; without `combine`, its own
    cell: Cell  # of the interpreter that builds
    served: Mapping[str, Stage]  # the settings of each interpreter that the result serves

    @property
    def settings(self) -> Stage:
        return self.served[self.cell.python]

    def for_each_python(self) -> list["Draft"]:
        """What its cells would be without a tag. Only logs name them."""
        return [
            replace(
                self,
                id=f"{self.id}-{python_tag(python)}",
                cell=replace(self.cell, python=python),
                served={python: settings.model_copy(update={"tag": None})},
            )
            for python, settings in self.served.items()
        ]

    def serves(self, python: str) -> bool:
        if self.settings.tag == "abi3":
            return not python.endswith("t") and numbers(python) >= numbers(self.cell.python)
        return self.settings.tag == "py3-none" or python == self.cell.python


def draft_stage(
    stage: ResolvedStage, flags: Settings, facts: Facts
) -> tuple[list[Draft], list[LeftOut]]:
    if stage.absent:
        return [], [LeftOut(stage=stage.name, reason=stage.absent)]
    cell_settings = CellSettings(stage, flags, facts)
    outcomes = [cell_settings.of(cell) for cell in cells_of(stage, facts)]
    built, twins = one_toolkit_each(one for one in outcomes if not isinstance(one, LeftOut))
    left_out = [one for one in outcomes if isinstance(one, LeftOut)] + twins
    groups: dict[object, list[Built]] = {}
    for cell, settings in built:
        groups.setdefault(_shared_by(cell, settings), []).append((cell, settings))
    name = _namer(stage, facts)
    drafts = []
    for group in groups.values():
        group.sort(key=lambda pair: (numbers(pair[0].python), pair[0].python.endswith("t")))
        cell, settings = group[0]
        served: dict[str, Stage] = {}
        for other, its_settings in group:
            served.setdefault(other.python, its_settings)
        own, *others = dict.fromkeys(name(*pair) for pair in group)
        whole = own
        if stage.settings.combine and settings.build == "wheel":
            whole = stage.name + own.removeprefix(stage.name).replace(
                f"_{cell.accelerator.label}", ""
            )
            others.append(whole)
        drafts.append(
            Draft(id=own, other_ids=tuple(others), whole_id=whole, cell=cell, served=served)
        )
    if stage.settings.build == "sdist":
        # One serves all platforms, so it is made where nothing need be emulated.
        drafts = sorted(drafts, key=lambda draft: draft.cell.platform != this_platform())[:1]
    return drafts, left_out


def _shared_by(cell: Cell, settings: Stage) -> object:
    """What the cells of one job have in common."""
    if settings.build == "sdist":
        return cell.platform
    return cell.sharing_group, settings.tag or cell.python


def _namer(stage: ResolvedStage, facts: Facts) -> Callable[[Cell, Stage], str]:
    """An axis shows in the id if it varies with the flags or without them."""
    matrices = (stage.axes, stage.written_axes)

    def varies(values: Callable[..., Iterable[object]]) -> bool:
        return any(len(set(values(axes))) > 1 for axes in matrices)

    show_torch = varies(lambda axes: axes["torch"])
    show_platform = varies(lambda axes: axes["platform"])
    show_cuda = varies(
        lambda axes: (
            axes["cuda"]
            or [
                default_cuda(one, Platform.of_tag(where), facts)
                for one in axes["torch"]
                for where in axes["platform"]
            ]
        )
    )
    two_of_a_minor = any(
        len(set(map(torch_tag, axes["torch"]))) < len(axes["torch"]) for axes in matrices
    )

    def name(cell: Cell, settings: Stage) -> str:
        if settings.build == "sdist":
            return stage.name
        parts = [stage.name]
        if not settings.tag or facts.guesses(stage.name).tag:
            parts.append(python_tag(cell.python))
        if show_torch and cell.torch:
            short = re.sub(r"\W", "", cell.torch) if two_of_a_minor else torch_tag(cell.torch)
            parts.append(f"pt{short}")
        if show_cuda:
            parts.append(cell.accelerator.label)
        if show_platform:
            parts.append(cell.platform.label)
        return "_".join(parts)

    return name
