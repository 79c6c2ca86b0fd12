"""Which job of a needed stage each job takes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from manyforge.errors import UsageError
from manyforge.model.cell import Cell
from manyforge.model.job import LeftOut
from manyforge.plan.drafts import Draft


class Needs:
    def __init__(self, drafts: Iterable[Draft], left_out: Mapping[str, Sequence[LeftOut]]) -> None:
        self._left_out = left_out
        self._by_stage: dict[str, list[Draft]] = defaultdict(list)
        self._by_python: dict[tuple[str, str | None], list[Draft]] = defaultdict(list)
        for draft in drafts:
            self._by_stage[draft.cell.stage].append(draft)
            python = None if draft.settings.tag else draft.cell.python
            self._by_python[draft.cell.stage, python].append(draft)
        self._without_gpu = {
            stage
            for stage, its in self._by_stage.items()
            if not any(draft.cell.accelerator.uses_gpu for draft in its)
        }

    def of(self, draft: Draft) -> tuple[Draft, ...]:
        return tuple(self._only_match(draft, stage) for stage in draft.settings.needs)

    def _matches(self, cell: Cell, stage: str) -> list[Draft]:
        fitting = [
            other
            for other in (*self._by_python[stage, None], *self._by_python[stage, cell.python])
            if other.cell.platform == cell.platform
            and (other.cell.torch == cell.torch or None in (other.cell.torch, cell.torch))
            and other.serves(cell.python)
        ]
        if stage in self._without_gpu:
            return fitting
        exact = [other for other in fitting if other.cell.accelerator == cell.accelerator]
        return exact or [one for one in fitting if cell.accelerator.can_use(one.cell.accelerator)]

    def _only_match(self, draft: Draft, stage: str) -> Draft:
        cell = draft.cell
        matches = self._matches(cell, stage)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise UsageError(
                f'job {draft.id} needs stage "{stage}", and several of its jobs fit {cell}: '
                + ", ".join(other.id for other in matches[:10]),
                next_step=f"give both stages the same `cuda` and `torch`, or {stage} only one",
            )
        others = dict.fromkeys(
            f"{other.id} ({other.cell.accelerator.title})" for other in self._by_stage[stage][:10]
        )
        instead = f"it has {', '.join(others)}" if others else self._left_out[stage][0].reason
        raise UsageError(
            f'job {draft.id} needs stage "{stage}", which has no job for {cell}: {instead}',
            next_step=f"widen the axes of [stage.{stage}], or `exclude` that cell of {cell.stage}",
        )
