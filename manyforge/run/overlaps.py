"""Files that two stages both install, where neither needs the other and so no check sees both."""

from collections.abc import Callable, Iterator
from pathlib import Path

from manyforge.checks.siblings import clashing_files
from manyforge.errors import some_of
from manyforge.model.job import Job, Plan
from manyforge.model.results import Artifact, JobResult


class Overlaps:
    def __init__(self, plan: Plan, path_of: Callable[[Artifact], Path]) -> None:
        self._plan = plan
        self._path_of = path_of
        self._earlier: list[tuple[Job, Artifact]] = []

    def warnings(self, result: JobResult) -> Iterator[str]:
        """Compare the result with one wheel of each other stage that has passed so far."""
        job = result.job
        wheels = [file for file in result.artifacts if file.file.endswith(".whl")]
        others = {
            other.cell.stage: other_wheel
            for other, other_wheel in self._earlier
            if self._may_meet(job, other)
        }
        self._earlier += ((job, wheel) for wheel in wheels)
        for wheel in wheels:
            for other in others.values():
                if paths := clashing_files(self._path_of(wheel), self._path_of(other)):
                    yield (
                        f"{wheel.file} and {other.file} differ in {some_of(paths)}, so they "
                        "cannot be installed together [overlap]"
                    )

    def _may_meet(self, job: Job, other: Job) -> bool:
        return (
            job.cell.stage != other.cell.stage
            and "overlap" not in (*job.checks.ignore, *other.checks.ignore)
            and other.cell.stage not in {need.cell.stage for need in self._plan.all_needs(job)}
            and job.cell.platform == other.cell.platform
            and not set(job.validation.pythons).isdisjoint(other.validation.pythons)
        )
