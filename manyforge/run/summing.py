"""The results of several builds as that of one job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from manyforge.model.job import Job
from manyforge.model.results import CompileStats, JobResult


def summed(job: Job, results: Sequence[JobResult]) -> JobResult:
    """It has the provenance of the last."""
    details: dict[str, dict[str, None]] = {}
    for result in results:
        for name, detail in result.interventions.items():
            details.setdefault(name, {})[detail] = None
    return replace(
        results[-1],
        job=job,
        status="built" if any(result.status == "built" for result in results) else "cached",
        artifacts=tuple(file for result in results for file in result.artifacts),
        reports=tuple(report for result in results for report in result.reports),
        warnings=tuple(dict.fromkeys(text for result in results for text in result.warnings)),
        interventions={name: "; ".join(texts) for name, texts in details.items()},
        rebuild_reason=next(filter(None, (result.rebuild_reason for result in results)), ""),
        saved_seconds=sum(result.saved_seconds for result in results),
        compiles=_total([result.compiles for result in results]),
    )


def _total(each: Sequence[CompileStats]) -> CompileStats:
    totals = {
        field.name: _added([getattr(stats, field.name) for stats in each])
        for field in fields(CompileStats)
    }
    totals["slowest"] = dict(Counter(totals["slowest"]).most_common(5))
    return CompileStats(**totals)


def _added(values: Sequence[Any]) -> Any:
    if isinstance(values[0], Mapping):
        return dict(sum(map(Counter, values), Counter()))
    if isinstance(values[0], tuple):
        return tuple(dict.fromkeys(item for value in values for item in value))
    return sum(values)
