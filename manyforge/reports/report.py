"""`report.md`: the manifest, for people."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.filesize import decimal

from manyforge.checks.grouping import grouped
from manyforge.errors import some_of
from manyforge.model.results import CompileProgress, CompileStats, FileReport, JobOutcome, Trial
from manyforge.reports.manifest import DEBUG, REJECTED, JobRecord, Manifest, log_name, shortened
from manyforge.reports.markdown import block, bullets, table, text
from manyforge.reports.sizes import sizes_section
from manyforge.wheels.names import parse_name

TITLE = "# manyforge report\n"
Row = tuple[str, ...]
_HOUR = 3600
_LEAST_FIXED_SECONDS = 300  # a fresh runner must get the image and the requirements
_UNEVENNESS = 1.15  # the slowest slice against the mean
_WHEEL_COLUMNS = (
    *("Wheel", "Python", "CUDA", "torch", "cuDNN", "Architectures"),
    *("Download", "Installed", "What was run", "Result"),
)


def report(manifest: Manifest) -> str:
    """Render the report. Problems come first, because a step summary cuts a long report."""
    jobs = manifest.jobs
    sections = {
        "Failures": _paragraphs(part for job in jobs for part in _failure(job)),
        "Warnings": bullets(manifest.warnings()),
        "Wheels": _wheels(jobs),
        "Sizes": sizes_section(jobs),
        "Debug files": bullets(f"{DEBUG}/{item.file}" for job in jobs for item in job.debug_files),
        "Source distributions": _sdists(jobs),
        "Files of an earlier run": bullets(
            f"{item.file}: kept until job {job.id} finishes, and not published"
            for job in jobs
            for item in job.earlier
        ),
        "Jobs": table(
            ("Job", "Status", "Time", "Time by step", "Compiler calls", "Why it was built"),
            map(_job_row, jobs),
        ),
        "Long builds": bullets(filter(None, (slices_advice(job, job.id) for job in jobs))),
        "How manyforge changed the builds": _interventions(jobs),
        "Slowest files": _slowest(jobs),
        "Made with": _made_with(jobs),
    }
    parts = (f"## {title}\n\n{body}" for title, body in sections.items() if body)
    return f"{TITLE}\n{_paragraphs([_status(manifest), *parts])}\n"


def trials_table(
    trials: Iterable[Trial], reports: Iterable[FileReport], sizes: Mapping[str, int]
) -> str:
    """Render a row for each trial and untried file, then the findings and install notes."""
    trials, reports = tuple(trials), tuple(reports)
    return _with_notes(_wheel_rows(trials, reports, sizes), trials, reports)


def _paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def projects(jobs: Sequence[JobRecord]) -> str:
    """Return the names and versions of what was built; nothing if no job gave a file."""
    names = (parse_name(path.rpartition("/")[2]) for job in jobs for path in job.files())
    releases = dict.fromkeys(f"{name.project} {name.version.public}" for name in names if name)
    return some_of(list(releases), 3)


def gpu_coverage(jobs: Sequence[JobRecord]) -> str:
    """Say how many of the wheels that passed have run on a GPU."""
    passed = [job for job in jobs if job.artifacts and job.build == "wheel"]
    trials = [trial for job in passed for trial in job.trials + job.later_trials]
    wheels = {
        item.file for job in passed if job.cell.accelerator.uses_gpu for item in job.artifacts
    }
    ran = wheels & {trial.file for trial in trials if trial.on_gpu and trial.status == "passed"}
    if not wheels:
        return "No GPU has tried the wheels, which are for the CPU." if passed else ""
    if not ran:
        return "No GPU has tried the wheels."
    if ran != wheels:
        return f"No GPU has tried {len(wheels - ran)} of the {len(wheels)} GPU wheels."
    return "Every GPU wheel has passed its test on a GPU."


def _status(manifest: Manifest) -> str:
    counts = Counter(job.status for job in manifest.jobs)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none"
    reasons = shortened(manifest.incomplete())
    name = text(projects(manifest.jobs))
    state = "Incomplete" if reasons else "Complete"
    summary = f"**{state}.** Jobs: {tally}. {gpu_coverage(manifest.jobs)}".rstrip()
    remedy = f"To complete it, {text(manifest.remedy())}." if reasons else ""
    return _paragraphs([name and f"**{name}**", summary, bullets(reasons), remedy])


def _failure(job: JobRecord) -> Iterator[str]:
    if job.status != "failed":
        return
    yield f"### {text(job.id)}"
    if job.failure:
        yield text(job.failure.cause)
        yield job.failure.excerpt and block(job.failure.excerpt)
        advice, _, settings = job.failure.next_step.partition("\n")
        yield advice and f"Next: {text(advice)}"
        yield settings and block(settings)
    kept = [f"Rejected: {REJECTED}/{item.file}" for item in job.rejected]
    yield bullets([*kept, f"Log: {log_name(job.id)}"])


def _wheels(jobs: Sequence[JobRecord]) -> str:
    rows: list[Row] = []
    for job in jobs:
        if job.build == "wheel" and job.status not in ("cancelled", "sliced"):
            sizes = {
                item.file.rpartition("/")[2]: item.size for item in job.rejected + job.artifacts
            }
            rows += _wheel_rows(job.trials, job.reports, sizes, job)
    trials = [trial for job in jobs for trial in job.trials]
    return _with_notes(rows, trials, [report for job in jobs for report in job.reports])


def _wheel_rows(
    trials: Iterable[Trial],
    reports: Iterable[FileReport],
    sizes: Mapping[str, int],
    job: JobRecord | None = None,
) -> Iterator[Row]:
    fate = "rejected; " if job and not job.ok else ""
    # A trial may have run with another CUDA, such as its torch's.
    cuda = (" + ".join(job.combined) or job.toolkit or job.cuda) if job else ""
    tried = _by_file(trials)
    checked = {report.file: report for report in reports}
    for file in dict.fromkeys([*sizes, *tried]):
        built = (architectures(checked.get(file)), _size(sizes.get(file)))
        if file not in tried:
            python, torch = (job.tag or job.python, job.torch or "") if job else ("", "")
            yield (file, python, cuda, torch, "", *built, "", "", f"{fate}not validated")
        for trial in tried.get(file, ()):
            python = trial.versions.get("python", trial.python)
            known = {**trial.versions, **({"cuda": cuda} if cuda else {})}
            versions = (known.get(name, "") for name in ("cuda", "torch", "cudnn"))
            installed = _size(trial.installed_size)
            yield (
                file,
                python,
                *versions,
                *built,
                installed,
                what_ran(trial),
                fate + trial_outcome(trial),
            )


def _with_notes(rows: Iterable[Row], trials: Iterable[Trial], reports: Iterable[FileReport]) -> str:
    notes = {
        "Findings": _findings(reports),
        "System libraries that users must have": _system_libraries(_by_file(trials)),
    }
    parts = (f"### {title}\n\n{body}" for title, body in notes.items() if body)
    return _paragraphs([table(_WHEEL_COLUMNS, dict.fromkeys(rows)), *parts])


def _by_file(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    tried: dict[str, list[Trial]] = {}
    for trial in trials:
        tried.setdefault(trial.file, []).append(trial)
    return tried


def _sdists(jobs: Sequence[JobRecord]) -> str:
    rows = []
    for job in jobs:
        for item in job.artifacts:
            if not item.file.endswith(".whl"):
                rows.append((item.file, _size(item.size), _sdist_outcome(job)))
    return table(("File", "Download", "Result"), rows)


def _sdist_outcome(job: JobRecord) -> str:
    tried = [trial for trial in job.trials if trial.status != "not run"]
    if not tried:
        return "checked; no wheel was built from it"
    outcomes = (f"Python {trial.python} {trial_outcome(trial)}" for trial in tried)
    return f"a wheel was built from it: {'; '.join(outcomes)}"


def architectures(checked: FileReport | None) -> str:
    if checked is None:
        return ""
    return ", ".join([*checked.gpu_archs, *(f"{arch} PTX" for arch in checked.ptx_archs)])


def what_ran(trial: Trial) -> str:
    return ", ".join(trial.ran) + (
        f" (with {', '.join(trial.test_with)})" if trial.test_with else ""
    )


def trial_outcome(trial: Trial) -> str:
    if trial.status != "passed":
        return ": ".join(filter(None, (trial.status, trial.reason)))
    if not trial.on_gpu:
        return "passed: loaded, not run on a GPU"
    gpu = trial.versions.get("gpu")
    return "passed: ran on a GPU" + (f" ({gpu})" if gpu else "")


def _findings(reports: Iterable[FileReport]) -> str:
    rows = [
        (report.file, finding.severity, finding.check, finding.path, finding.message)
        for report in reports
        for finding in grouped(report.findings)
    ]
    return table(("File", "Severity", "Check", "Member", "Message"), rows)


def _system_libraries(tried: Mapping[str, Sequence[Trial]]) -> str:
    needs = {
        file: sorted({library for trial in trials for library in trial.system_libraries})
        for file, trials in tried.items()
    }
    return bullets(f"{file}: {', '.join(names)}" for file, names in needs.items() if names)


def _job_row(job: JobRecord) -> Row:
    time = duration(job.seconds) if job.seconds else ""
    return (
        job.id,
        job.status,
        time,
        time_by_step(job),
        "; ".join(filter(None, (compiler_calls(job.compiles), how_far(job.progress)))),
        job.rebuild_reason,
    )


def how_far(progress: CompileProgress) -> str:
    if not progress.known:
        return ""
    parts = [f"{progress.done} of {progress.known} compiles"]
    if progress.seconds_left and progress.done < progress.known:
        parts.append(f"about {duration(progress.seconds_left)} left")
    if progress.peak_memory:
        parts.append(f"peak memory {_size(progress.peak_memory)}")
    return ", ".join(parts)


def slices_advice(job: JobOutcome, id: str) -> str:
    """A slice and then the assembly must fit in the hour, and each of them sets up the job."""
    whole = job.progress.seconds_in_all
    is_long = job.seconds > _HOUR or (job.status == "cancelled" and whole > _HOUR)
    if not is_long or job.status == "sliced" or not whole:
        return ""
    fixed = max(job.seconds - job.steps.get("build", job.seconds), _LEAST_FIXED_SECONDS)
    opening = f"{id}: its compiles take about {duration(whole)} on this machine"
    if (room := _HOUR - 2 * fixed) <= 0:
        return f"{opening}; its other steps alone keep it above an hour"
    slices = math.ceil(whole * _UNEVENNESS / room)
    return f"{opening}; `slices = {slices}` would bring it under an hour" if slices > 1 else ""


def time_by_step(job: JobRecord) -> str:
    return ", ".join(f"{step} {duration(seconds)}" for step, seconds in job.steps.items())


def compiler_calls(stats: CompileStats) -> str:
    reasons = ", ".join(f"{reason}: {count}" for reason, count in stats.reasons.items())
    counts = {
        "compiled" + (f" ({reasons})" if reasons else ""): stats.compiled,
        "of them with device code from the cache": stats.reused_passes,
        "of them with another Python's kernels": stats.shared_kernels,
        "of them with pruned headers": stats.pruned,
        "from the cache": stats.cached,
        "shared between Pythons": stats.shared,
        "found by their preprocessed text": stats.same_text,
        "passed through": stats.passed_through,
        "left to other slices": stats.left_to_other_slices,
        "with lean headers": stats.lean,
        f"as written ({', '.join(stats.not_lean)})": len(stats.not_lean),
    }
    text = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    if stats.with_all_of_torch and not (stats.lean or stats.not_lean or stats.pruned):
        text += f"; lean-headers = true would shorten {stats.with_all_of_torch} of the compiles"
    return text


def _interventions(jobs: Sequence[JobRecord]) -> str:
    users = defaultdict(list)
    for job in jobs:
        for name, detail in job.interventions.items():
            users[name, detail].append(job.id)
    rows = [(name, detail, some_of(ids)) for (name, detail), ids in sorted(users.items())]
    return table(("Intervention", "Details", "Jobs"), rows)


def _slowest(jobs: Sequence[JobRecord]) -> str:
    times = [(time, file, job.id) for job in jobs for file, time in job.compiles.slowest.items()]
    rows = [
        (file, id, duration(time)) for time, file, id in sorted(times, reverse=True) if time >= 1
    ]
    return table(("File", "Job", "Time in the compiler"), rows[:10])


def _made_with(jobs: Sequence[JobRecord]) -> str:
    groups = defaultdict(list)
    for job in jobs:
        made = job.provenance
        if made.image or made.commit or made.tools:
            tools = ", ".join(f"{name} {version}" for name, version in made.tools.items())
            groups[(made.commit or "")[:12], made.source[:12], made.image, tools].append(job.id)
    rows = [(", ".join(ids), *facts) for facts, ids in groups.items()]
    return table(("Jobs", "Commit", "Source", "Image", "Tools"), rows)


def _size(size: int | None) -> str:
    return decimal(size) if size else ""


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 120:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.1f} s"
