"""What makes each wheel large, by library and GPU architecture."""

from collections.abc import Sequence
from dataclasses import dataclass

from manyforge.model.results import FileReport
from manyforge.model.versions import numbers
from manyforge.reports.manifest import JobRecord

_MOST_WHEELS = 12
_SMALLEST_SHARE = 1  # percent of the largest member
_COLOURS = 8  # of the page's style


@dataclass(frozen=True)
class Part:
    name: str
    size: int
    width: float  # percent of the wheel's largest member
    colour: str


class Bars:
    """The size bars of a page. An architecture has the same colour in all of them."""

    def __init__(self, jobs: Sequence[JobRecord]) -> None:
        members = (member for job in jobs for report in job.reports for member in report.largest)
        names = {name for member in members for name in member.device_code}
        self._order = sorted(names, key=lambda name: (numbers(name), name))

    def of(self, report: FileReport) -> list[tuple[str, int, list[Part]]]:
        scale = 100 / max((member.size for member in report.largest), default=1)
        rows = []
        for member in (
            member for member in report.largest if member.size * scale >= _SMALLEST_SHARE
        ):
            code = member.device_code
            rest = member.size - sum(code.values())
            parts = [
                Part(name, code[name], code[name] * scale, f"arch{place % _COLOURS}")
                for place, name in enumerate(self._order)
                if name in code
            ]
            parts.append(Part("host code and data", rest, rest * scale, "host"))
            rows.append((member.path, member.size, parts))
        return rows


def largest_wheels(jobs: Sequence[JobRecord]) -> list[tuple[JobRecord, FileReport, int]]:
    """Return the largest wheels and their sizes, with only one of each set of Pythons."""
    wheels = [
        (job, report, item.size)
        for job in jobs
        for item in job.artifacts + job.rejected
        for report in job.reports
        if report.largest and item.file.endswith(report.file) and item.file.endswith(".whl")
    ]
    wheels.sort(key=lambda wheel: wheel[2])
    largest = {wheel[0].cell.sharing_group: wheel for wheel in wheels}
    return sorted(largest.values(), key=lambda wheel: -wheel[2])[:_MOST_WHEELS]
