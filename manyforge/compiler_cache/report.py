"""What became of a job's compiler calls."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from manyforge.compiler_cache.call_log import read_call_log
from manyforge.errors import some_of
from manyforge.model.results import CompileStats

_SLOWEST_KEPT = 5
# The interventions that a call's outcome or shortcut shows.
_INTERVENTIONS = {
    "cached": "cached-objects",
    "shared": "shared-objects",
    "kernels": "shared-kernels",
    "precompiled": "precompiled-header",
}


@dataclass(frozen=True, kw_only=True)
class Product:
    """One compile or link, as `products.note_product` wrote it."""

    output: str
    kind: Literal["object", "library", "program"]
    sources: Sequence[str]  # without those that look like probes
    all_small: bool
    objects: Sequence[str]
    error: str
    native: str
    optimised: bool
    device_debug: bool


@dataclass(frozen=True, kw_only=True)
class CompileSummary:
    stats: CompileStats
    products: tuple[Product, ...]
    interventions: Mapping[str, str]  # each with the sources that it concerned
    compiled_rust: bool
    native_rust: bool
    asked_for_gpu: bool
    missing_modules: tuple[str, ...]  # that the project's scripts tried to import
    killed: bool
    mismatches: tuple[str, ...]  # sources whose stored object differs from a fresh compile
    changed_meanings: tuple[str, ...]  # by lean headers: each source, with a function


def _interventions_in(note: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "intervention" in note:
        yield note["intervention"], note["on"]
    if "lean" in note:
        yield "lean-headers", note["lean"]
    if "outcome" in note and not note.get("probe"):
        yield "fixed-names", note["source"]
        for shown in (note["outcome"], note.get("shortcut")):
            if shown in _INTERVENTIONS:
                yield _INTERVENTIONS[shown], note["source"]


def _interventions(notes: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    sources = defaultdict(set)
    for note in notes:
        for name, source in _interventions_in(note):
            sources[name].add(os.path.basename(source))
    return {name: some_of(sorted(sources[name])) for name in sorted(sources)}


def summarize(work: Path) -> CompileSummary:
    notes = read_call_log(str(work))
    calls = [note for note in notes if "outcome" in note and not note.get("probe")]
    outcomes = Counter(call["outcome"] for call in calls)
    reasons = Counter(call["reason"] for call in calls if call["outcome"] == "compiled")
    shortcuts = Counter(call.get("shortcut") for call in calls)
    times = Counter({call["source"]: call["seconds"] for call in calls if "seconds" in call})

    def noted(name: str) -> list[Any]:
        return [note[name] for note in notes if name in note]

    return CompileSummary(
        stats=CompileStats(
            compiled=outcomes["compiled"],
            cached=outcomes["cached"],
            shared=outcomes["shared"],
            shared_kernels=shortcuts["kernels"],
            precompiled=shortcuts["precompiled"],
            passed_through=outcomes["passed through"],
            reasons=dict(reasons.most_common()),
            lean=len(noted("lean")),
            not_lean=tuple(sorted(set(noted("as_written")))),
            with_all_of_torch=sum(bool(call.get("all_of_torch")) for call in calls),
            slowest=dict(times.most_common(_SLOWEST_KEPT)),
        ),
        products=tuple(Product(**product) for product in noted("product")),
        interventions=_interventions(notes),
        compiled_rust=bool(noted("rust")),
        native_rust="native" in noted("rust"),
        asked_for_gpu=bool(noted("asked_for_gpu")),
        missing_modules=tuple(dict.fromkeys(noted("missing"))),
        killed=bool(noted("killed")),
        mismatches=tuple(sorted(set(noted("mismatch")))),
        changed_meanings=tuple(noted("changed_meaning")),
    )
