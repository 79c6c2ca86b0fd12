"""`manyforge validate`: install wheels into clean environments, check them and test them."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from manyforge.cli import options
from manyforge.cli.options import EngineName, GpuUse, Many, flag
from manyforge.cli.output import note
from manyforge.errors import ForgeError, UsageError

if TYPE_CHECKING:
    from manyforge.plan.job import Plan
    from manyforge.results import Trial
    from manyforge.validation.session import Verdict
    from manyforge.validation.subjects import Subject
    from manyforge.validation.surroundings import Surroundings

_SHOWN_LINES = 60
Value = TypeVar("Value")

Targets = Annotated[
    Many,
    typer.Argument(
        help="A wheelhouse (the default is wheelhouse), wheels, or requirements to fetch.",
        metavar="[WHEELHOUSE|WHEEL|REQUIREMENT]...",
    ),
]
Project = Annotated[Path | None, flag("project", "Take settings and tests from here.", "DIR")]
Cuda = Annotated[str | None, flag("cuda", "The CUDA of wheels that have no manifest.", "VERSION")]
CudaLibs = Annotated[Many, flag("cuda-libs", "Libraries opened by name, as cudnn=9.", "NAMES")]
Test = Annotated[str | None, flag("test", "Run this command after loading.", "COMMAND")]
TestRequires = Annotated[Many, flag("test-requires", "Install these for the test.", "REQUIREMENTS")]
TestWith = Annotated[Many, flag("test-with", "Repeat with this set; repeatable.", "REQUIREMENTS")]
MaxSize = Annotated[str | None, flag("max-size", "The largest wheel allowed, as 100MB.", "SIZE")]
IndexUrl = Annotated[str | None, flag("index-url", "Use this index, not the usual one.", "URL")]
ExtraIndexUrl = Annotated[Many, flag("extra-index-url", "Use this index as well.", "URL")]
Pre = Annotated[bool, flag("pre", "Let a requirement choose a pre-release.")]
SystemSitePackages = Annotated[
    bool,
    flag("system-site-packages", "With --engine local, see the packages of manyforge's Python."),
]


def command(
    targets: Targets = None,
    project: Project = None,
    config: options.Config = None,
    python: options.Python = None,
    cuda: Cuda = None,
    cuda_libs: CudaLibs = None,
    test: Test = None,
    test_requires: TestRequires = None,
    test_with: TestWith = None,
    max_size: MaxSize = None,
    index_url: IndexUrl = None,
    extra_index_url: ExtraIndexUrl = None,
    pre: Pre = False,
    gpu: options.Gpu = GpuUse.auto,
    engine: options.Engine = EngineName.docker,
    network: options.Network = None,
    system_site_packages: SystemSitePackages = False,
    verbose: options.Verbose = False,
) -> None:
    """Install wheels into clean environments, check them and test them."""
    from manyforge.sandbox.engines import open_engine
    from manyforge.settings.values import parse_cuda, parse_python, parse_size
    from manyforge.validation.published import Release, fetch_release
    from manyforge.validation.session import Overrides, Session
    from manyforge.validation.subjects import subjects_of
    from manyforge.validation.targets import parse_requirement_set, parse_targets

    asked = (_parsed(parse_python, one, "--python") for one in options.split_commas(python))
    more = (parse_requirement_set(one, "--test-requires") for one in test_requires or ())
    overrides = Overrides(
        pythons=tuple(dict.fromkeys(asked)),
        cuda=_parsed(parse_cuda, cuda, "--cuda") if cuda else None,
        cuda_libs=options.split_commas(cuda_libs),
        test=test,
        test_requires=tuple(requirement for some in more for requirement in some),
        test_with=tuple(parse_requirement_set(one, "--test-with") for one in test_with or ()),
        max_size=_parsed(parse_size, max_size, "--max-size") if max_size else None,
    )
    surroundings = _surroundings(index_url, extra_index_url, system_site_packages, engine)
    chosen = parse_targets(targets or ["wheelhouse"], has_index=bool(surroundings.urls and targets))
    subjects = subjects_of(chosen.files)
    project = project or _implied_project(subjects, config)
    plan = _plan(project, config) if project else None
    if network is None and surroundings.on_loopback:
        network = "host"  # a container's own loopback has no server

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="manyforge-validate-")))
        runner = stack.enter_context(closing(open_engine(engine.value, network, notify=note)))
        unfetched: list[Trial] = []
        if chosen.requirements:
            release = Release(
                requirements=chosen.requirements,
                pythons=overrides.pythons,
                pre=pre,
                surroundings=surroundings,
            )
            note("Downloading the release")
            log = note if verbose else lambda _: None
            subjects, unfetched = fetch_release(runner, release, scratch, log)
        if project and plan:
            subjects = [_with_settings(subject, plan, project) for subject in subjects]
        session = Session(
            engine=runner,
            overrides=overrides,
            surroundings=surroundings,
            source=_packed_source(project, plan, test, chosen.files, scratch),
            gpu=gpu.value,
            stream=note if verbose else None,
        )
        verdicts = [_announced(verdict) for verdict in session.verdicts(subjects)]
    _conclude(sorted(verdicts, key=lambda verdict: verdict.report.file), unfetched)


def _parsed(parse: Callable[[str], Value], text: str, name: str) -> Value:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{name}: {error}", next_step=f"correct {name}") from None


def _surroundings(
    index_url: str | None, extra_urls: Many, system_site_packages: bool, engine: EngineName
) -> "Surroundings":
    from manyforge.validation.surroundings import Surroundings
    from manyforge.validation.targets import parse_index_url

    in_containers = engine != EngineName.local
    if system_site_packages and in_containers:
        raise UsageError(
            "--system-site-packages shows this machine's packages, which no container sees",
            next_step="add --engine local",
        )
    return Surroundings(
        index_url=index_url
        and parse_index_url(index_url, "--index-url", in_containers=in_containers),
        extra_index_urls=tuple(
            parse_index_url(url, "--extra-index-url", in_containers=in_containers)
            for url in extra_urls or ()
        ),
        system_site_packages=system_site_packages,
    )


def _implied_project(subjects: Sequence["Subject"], config: Path | None) -> Path | None:
    """The current folder, for what `run` built in it. Other wheels get none of its tests."""
    from manyforge.settings.file import settings_place

    here = Path.cwd()
    ours = (one.recorded and one.file.resolve().is_relative_to(here) for one in subjects)
    if config or (any(ours) and settings_place(here)):
        note(f"Using the settings and tests of {here}")
        return here
    return None


def _plan(project: Path, config: Path | None) -> "Plan":
    from manyforge.plan.job import Selection
    from manyforge.plan.project import plan_project

    return plan_project(project, Selection(), config=config)


def _with_settings(subject: "Subject", plan: "Plan", project: Path) -> "Subject":
    from manyforge.validation.project_settings import with_settings

    settled = with_settings(subject, plan, project)
    if settled is None:
        note(f"warning: no stage of {project} makes {subject.file.name}, so its tests are left out")
    return settled or subject


def _packed_source(
    project: Path | None, plan: "Plan | None", test: str | None, files: Sequence[Path], folder: Path
) -> Path | None:
    from manyforge.source.snapshot import take_snapshot

    jobs = plan.jobs if plan else ()
    commands = [test] if test else [job.tests.command or "" for job in jobs]
    variables = [value for job in jobs for value in job.env.values()]
    if not any("{project}" in text or "/project" in text for text in commands + variables):
        return None
    tree = (project or Path.cwd()).resolve()
    include = list(dict.fromkeys(pattern for job in jobs for pattern in job.include))
    wheelhouses = [*{file.resolve().parent for file in files} - {tree, *tree.parents}]
    with take_snapshot(tree, include=include, leave_out=wheelhouses) as snapshot:
        snapshot.pack(folder / "source.tar")
    return folder / "source.tar"


def _announced(verdict: "Verdict") -> "Verdict":
    file = verdict.report.file
    if any(trial.status == "failed" for trial in verdict.trials):
        for line in verdict.output[-_SHOWN_LINES:]:
            note(f"  | {line}")
    for finding in verdict.report.errors:
        note(f"{file}: failed the check {finding.check}: {finding.message}")
    for trial in verdict.trials:
        sets = f" with {', '.join(trial.test_with)}" if trial.test_with else ""
        reason = f": {trial.reason}" if trial.reason else ""
        note(f"{file} on Python {trial.python}{sets}: {trial.status}{reason}")
    return verdict


def _conclude(verdicts: Sequence["Verdict"], unfetched: Sequence["Trial"]) -> None:
    from manyforge.wheelhouse.github import annotations, append_summary
    from manyforge.wheelhouse.report import trials_table

    trials = [*(trial for verdict in verdicts for trial in verdict.trials), *unfetched]
    reports = list({verdict.report.file: verdict.report for verdict in verdicts}.values())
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
