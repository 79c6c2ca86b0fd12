"""A plan as a table for people and as a document for programs."""

from collections import Counter
from collections.abc import Sequence

from manyforge.model.job import Job, Plan

_LISTED = (
    *("id", "stage", "platform", "python", "cuda", "torch", "needs", "pythons", "path"),
    *("build", "tag", "toolkit", "gpu_archs", "cuda_libs", "local_version"),
)


def plan_document(plan: Plan) -> dict[str, object]:
    """Variables, shell lines and index URLs stay out of it, since they may hold secrets."""
    return {
        "jobs": [{name: getattr(job, name) for name in _LISTED} for job in plan.jobs],
        "left_out": [vars(cell) for cell in plan.left_out],
        "borrowed": [job.id for job in plan.borrowed],
    }


def plan_table(plan: Plan) -> str:
    heads = ("JOB", "BUILDS", "PYTHON", "CUDA", "TORCH", "ARCH", "LABEL", "NEEDS", "CUDA-LIBS")
    lines = _aligned([heads, *map(_row, plan.jobs)])
    lines += ["", _count(len(plan.jobs), "job")]
    if plan.borrowed:
        lines += ["", f"From the wheelhouse: {', '.join(job.id for job in plan.borrowed)}"]
    if plan.left_out:
        lines += ["", "Left out:"]
    reasons = Counter((one.stage, one.reason, bool(one.python)) for one in plan.left_out)
    for (stage, reason, of_cells), count in reasons.items():
        lines.append(f"  {stage}: {reason}" + (f" ({_count(count, 'cell')})" if of_cells else ""))
    return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _row(job: Job) -> tuple[str, ...]:
    return (
        job.id,
        f"{job.tag} wheel" if job.tag else job.build,
        job.python,
        job.cuda if job.toolkit in (None, job.cuda) else f"{job.cuda} (toolkit {job.toolkit})",
        job.torch or "",
        job.arch,
        job.local_version,
        ",".join(job.needs),
        ",".join(job.cuda_libs),
    )


def _aligned(rows: Sequence[tuple[str, ...]]) -> list[str]:
    """Columns that have only their head are dropped."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return [
        "  ".join(
            (text or "-").ljust(width) for text, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in zip(*columns, strict=True)
    ]
