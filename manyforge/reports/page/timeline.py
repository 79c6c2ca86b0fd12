"""What ran when, what was waited for, and what the caches saved."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from manyforge.errors import some_of
from manyforge.model.results import QUEUED, WAITING, Span
from manyforge.reports.manifest import JobRecord
from manyforge.reports.report import duration

# The colour of each step. Any other belongs to preparing the build.
_KINDS = {"image": "image", "build": "build"}
_KINDS |= {"repair": "finish", "collect": "finish", "check": "finish", "validate": "validate"}
_LONGEST_PAUSE = 5.0  # seconds with nothing going on; runs may be days apart
_TICKS = 4


@dataclass(frozen=True)
class Piece:
    kind: str
    title: str
    left: float  # percent of the whole
    width: float


@dataclass(frozen=True)
class Timeline:
    rows: list[tuple[JobRecord, list[Piece]]]
    ticks: list[str]
    has_pauses: bool


class _Clock:
    """Seconds since the first span, less the long pauses."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._resumed: list[float] = []
        self._skipped: list[float] = []
        end = skipped = 0.0
        for span in sorted(spans, key=lambda span: span.start):
            if not self._resumed or span.start - end > _LONGEST_PAUSE:
                skipped += span.start - end
                self._resumed.append(span.start)
                self._skipped.append(skipped)
            end = max(end, span.start + span.seconds)
        self.length = max(end - skipped, 0.1)
        self.has_pauses = len(self._resumed) > 1

    def at(self, moment: float) -> float:
        return moment - self._skipped[bisect_right(self._resumed, moment) - 1]


def timeline_of(jobs: Sequence[JobRecord]) -> Timeline:
    timed = [job for job in jobs if job.timeline]
    clock = _Clock(span for job in timed for span in job.timeline)
    scale = 100 / clock.length

    def piece(job: JobRecord, span: Span) -> Piece:
        title = f"{_name(job, span)}: {duration(span.seconds)}"
        kind = (
            "wait" if span.step.startswith((WAITING, QUEUED)) else _KINDS.get(span.step, "prepare")
        )
        return Piece(kind, title, clock.at(span.start) * scale, span.seconds * scale)

    timed.sort(key=lambda job: job.timeline[0].start + job.timeline[0].seconds)
    return Timeline(
        rows=[(job, [piece(job, span) for span in job.timeline]) for job in timed],
        ticks=[duration(clock.length * tick / _TICKS) for tick in range(1, _TICKS + 1)],
        has_pauses=clock.has_pauses,
    )


def _name(job: JobRecord, span: Span) -> str:
    if span.step == WAITING:
        return f"waiting for {some_of(job.needs) or 'its turn'}"
    return "waiting for its turn to validate" if span.step == QUEUED else span.step


def savings(jobs: Sequence[JobRecord]) -> Iterator[str]:
    if cached := [job for job in jobs if job.status == "cached"]:
        saved = sum(job.saved_seconds for job in cached)
        took = f", whose builds once took {duration(saved)}" if saved else ""
        yield f"The job cache gave {len(cached)} of {len(jobs)} jobs{took}."
    reused = sum(job.compiles.cached for job in jobs)
    shared = sum(job.compiles.shared for job in jobs)
    if calls := reused + shared + sum(job.compiles.compiled for job in jobs):
        yield (
            f"Of {calls} objects, {reused} came from the compiler cache "
            f"and {shared} from another Python's build."
        )
