"""What became of a job's compiler calls."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from manyforge.compiler_cache.call_log import read_call_log
from manyforge.model.results import CompileStats

_SLOWEST_KEPT = 5


@dataclass(frozen=True, kw_only=True)
class CompileSummary:
    stats: CompileStats
    calls: int  # those that had a source file, less the build system's probes
    compiled_rust: bool
    asked_for_gpu: bool
    missing_modules: tuple[str, ...]  # that the project's scripts tried to import
    native_flags: tuple[str, ...]
    killed: bool
    mismatches: tuple[str, ...]  # sources whose stored object differs from a fresh compile
    changed_meanings: tuple[str, ...]  # by lean headers: each source, with a function


def summarize(work: Path) -> CompileSummary:
    notes = read_call_log(str(work))
    calls = [note for note in notes if "outcome" in note and not note.get("probe")]
    outcomes = Counter(call["outcome"] for call in calls)
    reasons = Counter(call["reason"] for call in calls if call["outcome"] == "compiled")
    shortcuts = Counter(call.get("shortcut") for call in calls)
    times = Counter({call["source"]: call["seconds"] for call in calls if "seconds" in call})
    return CompileSummary(
        stats=CompileStats(
            compiled=outcomes["compiled"],
            cached=outcomes["cached"],
            shared=outcomes["shared"],
            shared_kernels=shortcuts["kernels"],
            precompiled=shortcuts["precompiled"],
            passed_through=outcomes["passed through"],
            reasons=dict(reasons.most_common()),
            lean=sum("lean" in note for note in notes),
            not_lean=tuple(sorted({note["as_written"] for note in notes if "as_written" in note})),
            with_all_of_torch=sum(bool(call.get("all_of_torch")) for call in calls),
            slowest=dict(times.most_common(_SLOWEST_KEPT)),
        ),
        calls=len(calls),
        compiled_rust=any("rust" in note for note in notes),
        asked_for_gpu=any("asked_for_gpu" in note for note in notes),
        missing_modules=tuple(dict.fromkeys(one["missing"] for one in notes if "missing" in one)),
        native_flags=tuple(sorted({flag for note in notes for flag in note.get("native", ())})),
        killed=any(note.get("killed") for note in notes),
        mismatches=tuple(sorted({note["mismatch"] for note in notes if "mismatch" in note})),
        changed_meanings=tuple(one["changed_meaning"] for one in notes if "changed_meaning" in one),
    )
