"""Failures that belong to a file's bytes, whichever job or run gives those bytes again."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from manyforge.model.release_checks import FAILED_TRIAL
from manyforge.model.results import Trial

_MOST_UNLISTED = 200  # failures of files that are gone; the same bytes may come back


@dataclass(frozen=True, kw_only=True)
class FailedTrial:
    sha256: str
    trial: Trial
    in_run: bool = False  # else in `manyforge validate`

    def is_repeated_by(self, other: Trial, *, in_run: bool) -> bool:
        """Whether `other`, of the same bytes, asks at least what this trial asked."""
        own = self.trial
        if (own.python, _had_gpu(own)) != (other.python, _had_gpu(other)):
            return False
        if in_run:
            # A run has the project's tests as they are now, and its pass may be an old one.
            return self.in_run
        if own.test_with and set(own.test_with) != set(other.test_with):
            return False
        if own.test is None:  # earlier releases did not record which test it was
            return "test" in other.ran or "test" not in own.ran
        return own.test in ("", other.test)

    def __str__(self) -> str:
        trial = self.trial
        setting = (
            f"on Python {trial.python}" if trial.python else "",
            f"with {', '.join(trial.test_with)}" if trial.test_with else "",
            "on a GPU" if _had_gpu(trial) else "without a GPU",
        )
        reason = trial.reason.partition("\n")[0]
        return f"validation failed {' '.join(filter(None, setting))}: {reason} [{FAILED_TRIAL}]"


def _had_gpu(trial: Trial) -> bool:
    """`on_gpu` alone would miss a failure that came before the test."""
    return trial.on_gpu or "gpu" in trial.versions


def after_trials(
    failed: Iterable[FailedTrial], sha256: str, trials: Sequence[Trial], *, in_run: bool
) -> tuple[FailedTrial, ...]:
    """Return the failures that stand after `trials`. Those never cancel each other."""

    def is_replaced(old: FailedTrial) -> bool:
        # A new failure takes the place only of its very like: it may be the easier to cure.
        return old.sha256 == sha256 and any(
            old.is_repeated_by(trial, in_run=in_run)
            and (trial.status == "passed" or _is_alike(old, trial, in_run))
            for trial in trials
        )

    new = (
        FailedTrial(sha256=sha256, trial=trial, in_run=in_run)
        for trial in trials
        if trial.status == "failed"
    )
    return joined((old for old in failed if not is_replaced(old)), new)


def _is_alike(old: FailedTrial, trial: Trial, in_run: bool) -> bool:
    asked = (old.in_run, old.trial.status, old.trial.test, old.trial.test_with)
    return asked == (in_run, trial.status, trial.test, trial.test_with)


def joined(*groups: Iterable[FailedTrial]) -> tuple[FailedTrial, ...]:
    return tuple({repr(failure): failure for group in groups for failure in group}.values())


def bounded(failed: Sequence[FailedTrial], listed: Collection[str]) -> tuple[FailedTrial, ...]:
    """Drop the oldest failures of files that the manifest no longer lists."""
    unlisted = [place for place, failure in enumerate(failed) if failure.sha256 not in listed]
    dropped = set(unlisted[:-_MOST_UNLISTED])
    return tuple(failure for place, failure in enumerate(failed) if place not in dropped)
