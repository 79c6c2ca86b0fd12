"""A torch that was only a guess, and that the project's build has refused."""

from collections.abc import Sequence

from manyforge.diagnosis.advice import parts_of
from manyforge.model.job import Plan
from manyforge.model.results import JobResult
from manyforge.model.versions import numbers


def last_torch_that_may_do(results: Sequence[JobResult]) -> str | None:
    """None also if the guess served another job, or if the user chose the torch."""
    guessed = [result for result in results if result.job.build.wheel.torch_is_guessed]
    cures = (parts_of(result.failure.next_step)[1] for result in guessed if result.failure)
    torches = [str(cure["torch"]) for cure in cures if "torch" in cure]
    is_refused = torches and not any(result.ok and result.artifacts for result in guessed)
    return min(torches, key=numbers) if is_refused else None


def keeps_to(plan: Plan, last: str) -> bool:
    """The project's requirements or the settings may allow no such torch."""
    torches = [job.cell.torch for job in plan.jobs if job.build.wheel.torch_is_guessed]
    return bool(torches) and all(numbers(one or "")[:2] <= numbers(last) for one in torches if one)
