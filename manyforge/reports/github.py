"""GitHub Actions: the step summary and annotations."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from manyforge.model.results import FileReport, Trial

SUMMARY_LIMIT = 1024 * 1024  # bytes for a step; GitHub shows nothing of a longer summary
ANNOTATION_LIMIT = 10  # of each severity, for a step
_CUT = b"\n\nThe rest did not fit here; see report.md.\n"


def append_summary(markdown: str) -> None:
    """Append to the step summary. Outside GitHub Actions this does nothing."""
    name = os.environ.get("GITHUB_STEP_SUMMARY")
    if not name:
        return
    # The summary is a copy of the report, and no reason to fail a build.
    with suppress(OSError), Path(name).open("ab") as summary:
        data = markdown.encode(errors="replace") + b"\n"
        room = SUMMARY_LIMIT - summary.tell()
        if len(data) <= room:
            summary.write(data)
        elif room >= len(_CUT):
            summary.write(data[: room - len(_CUT)].rpartition(b"\n")[0] + _CUT)


def annotations(reports: Iterable[FileReport], trials: Iterable[Trial]) -> list[str]:
    """Return the workflow commands to print, no more of them than GitHub shows."""
    found = list(_problems(reports, trials))
    lines = []
    for severity in ("error", "warning"):
        shown = [(title, message) for kind, title, message in found if kind == severity]
        if len(shown) > ANNOTATION_LIMIT:
            more = len(shown) - ANNOTATION_LIMIT + 1
            shown[ANNOTATION_LIMIT - 1 :] = [("manyforge", f"{more} more are in the report")]
        lines += [f"::{severity} title={_property(title)}::{_data(said)}" for title, said in shown]
    return lines


def _problems(
    reports: Iterable[FileReport], trials: Iterable[Trial]
) -> Iterator[tuple[str, str, str]]:
    for report in reports:
        for finding in report.findings:
            message = ": ".join(filter(None, (report.file, finding.path, finding.message)))
            yield finding.severity, finding.check, message
    for trial in trials:
        if trial.status != "passed":
            severity = "error" if trial.status == "failed" else "warning"
            title = f"{trial.status} on Python {trial.python}"
            yield severity, title, f"{trial.file}: {trial.reason}"


def _data(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(value: str) -> str:
    return _data(value).replace(":", "%3A").replace(",", "%2C")
