"""What `manyforge validate` prints: each verdict as it comes, then the table."""

import os
from collections.abc import Sequence

from manyforge.cli.output import note
from manyforge.errors import ForgeError
from manyforge.model.results import Trial
from manyforge.validation.session import Verdict
from manyforge.wheelhouse.github import annotations, append_summary
from manyforge.wheelhouse.report import trials_table


def announced(verdict: Verdict) -> Verdict:
    file = verdict.report.file
    if any(trial.status == "failed" for trial in verdict.trials):
        for line in verdict.output:
            note(f"  | {line}")
    for finding in verdict.report.errors:
        note(f"{file}: failed the check {finding.check}: {finding.message}")
    for trial in verdict.trials:
        sets = f" with {', '.join(trial.test_with)}" if trial.test_with else ""
        reason = f": {trial.reason}" if trial.reason else ""
        note(f"{file} on Python {trial.python}{sets}: {trial.status}{reason}")
    return verdict


def conclude(verdicts: Sequence[Verdict], unfetched: Sequence[Trial]) -> None:
    verdicts = sorted(verdicts, key=lambda verdict: verdict.report.file)
    trials = [*(trial for verdict in verdicts for trial in verdict.trials), *unfetched]
    # Not by name: files in two folders may share one.
    reports = list(dict.fromkeys(verdict.report for verdict in verdicts))
    table = trials_table(trials, reports, {one.report.file: one.size for one in verdicts})
    print(table, flush=True)
    append_summary(f"## Validation\n\n{table}")
    for line in annotations(reports, trials) if os.environ.get("GITHUB_ACTIONS") else ():
        note(line)
    failed = {trial.file for trial in trials if trial.status == "failed"}
    failed |= {report.file for report in reports if report.errors}
    if failed:
        raise ForgeError(
            f"validation failed for {', '.join(sorted(failed))}",
            next_step="the table gives each reason; --verbose shows all output",
        )
    if not any(trial.status == "passed" for trial in trials):
        why = trials[-1].reason if trials else "there is no wheel among these files"
        raise ForgeError(
            f"no wheel was tried: {why}",
            next_step="name wheels, and a --python that they serve and that is installed",
        )
