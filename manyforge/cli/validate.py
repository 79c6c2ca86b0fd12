"""`manyforge validate`: install wheels into clean environments, check them and test them."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from manyforge.cli import options
from manyforge.cli.options import EngineName, GpuUse, Many, flag, parsed
from manyforge.cli.output import note
from manyforge.errors import UsageError

if TYPE_CHECKING:
    from manyforge.in_container.validation.request import IndexOptions
    from manyforge.validation.session import ValidatedFile

Targets = Annotated[
    Many,
    typer.Argument(
        help="A wheelhouse (the default is wheelhouse), wheels, archives of libraries, "
        "or requirements to fetch.",
        metavar="[WHEELHOUSE|FILE|REQUIREMENT]...",
    ),
]
Project = Annotated[Path | None, flag("project", "Take settings and tests from here.", "DIR")]
CudaFlag = Annotated[
    str | None, flag("cuda", "The CUDA of wheels that have no manifest.", "VERSION")
]
CudaLibs = Annotated[Many, flag("cuda-libs", "Libraries opened by name, as cudnn=9.", "NAMES")]
Test = Annotated[str | None, flag("test", "Run this command after loading.", "COMMAND")]
TestRequires = Annotated[Many, flag("test-requires", "Install these for the test.", "REQUIREMENTS")]
TestWith = Annotated[Many, flag("test-with", "Repeat with this set; repeatable.", "REQUIREMENTS")]
MaxSize = Annotated[str | None, flag("max-size", "The largest wheel allowed, as 100MB.", "SIZE")]
IndexUrl = Annotated[str | None, flag("index-url", "Use this index, not the usual one.", "URL")]
ExtraIndexUrl = Annotated[Many, flag("extra-index-url", "Use this index as well.", "URL")]
Pre = Annotated[bool, flag("pre", "Let a requirement choose a pre-release.")]
Variants = Annotated[bool, flag("wheel-variants", "Try the variant wheels that uv chooses.")]
Report = Annotated[Path | None, flag("report", "Write the results as a page, too.", "FILE")]
Forget = Annotated[
    bool, flag("forget-failures", "Drop the failures that the wheelhouse keeps for these files.")
]
SystemSitePackages = Annotated[
    bool,
    flag("system-site-packages", "With --engine local, see the packages of manyforge's Python."),
]


def command(
    targets: Targets = None,
    project: Project = None,
    config: options.Config = None,
    python: options.Python = None,
    cuda: CudaFlag = None,
    cuda_libs: CudaLibs = None,
    test: Test = None,
    test_requires: TestRequires = None,
    test_with: TestWith = None,
    max_size: MaxSize = None,
    index_url: IndexUrl = None,
    extra_index_url: ExtraIndexUrl = None,
    pre: Pre = False,
    wheel_variants: Variants = False,
    gpu: options.Gpu = GpuUse.auto,
    engine: options.Engine = EngineName.docker,
    network: options.Network = None,
    system_site_packages: SystemSitePackages = False,
    report: Report = None,
    forget_failures: Forget = False,
    verbose: options.Verbose = False,
) -> None:
    """Install wheels into clean environments, check them and test them."""
    from manyforge.cli.verdicts import conclude, write_page
    from manyforge.engines.open import open_engine
    from manyforge.model.job import Plan, Selection
    from manyforge.model.results import Trial
    from manyforge.plan.planner import plan_project
    from manyforge.settings.values import parse_cuda, parse_python, parse_size
    from manyforge.validation.project_settings import (
        is_built_in,
        needs_plan,
        packed_source,
        with_settings,
    )
    from manyforge.validation.published import PublishedRelease, fetch_release
    from manyforge.validation.session import Overrides, Session
    from manyforge.validation.subjects import subjects_of
    from manyforge.validation.targets import parse_requirement_set, parse_targets

    asked = (parsed("--python", parse_python, text) for text in options.split_commas(python))
    more = (parse_requirement_set(text, "--test-requires") for text in test_requires or ())
    overrides = Overrides(
        pythons=tuple(dict.fromkeys(asked)),
        cuda=parsed("--cuda", parse_cuda, cuda) if cuda else None,
        cuda_libs=options.split_commas(cuda_libs),
        test=test,
        test_requires=tuple(requirement for group in more for requirement in group),
        test_with=tuple(parse_requirement_set(text, "--test-with") for text in test_with or ()),
        max_size=parsed("--max-size", parse_size, max_size) if max_size else None,
    )
    indexes = _index_options(index_url, extra_index_url, system_site_packages, engine)
    chosen = parse_targets(targets or ["wheelhouse"], has_index=bool(indexes.urls and targets))
    subjects = subjects_of(chosen.files)
    if project is None and (config or is_built_in(Path.cwd(), subjects)):
        project = Path.cwd()
        note(f"Using the settings and tests of {project}")
    plan = Plan(jobs=())
    if project and (config or chosen.requirements or needs_plan(project, subjects)):
        plan = plan_project(project, Selection(), config=config)
    if network is None and indexes.on_loopback:
        network = "host"  # a container's own loopback has no server

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="manyforge-validate-")))
        runner = stack.enter_context(closing(open_engine(engine.value, network, notify=note)))
        unfetched: list[Trial] = []
        if chosen.requirements:
            release = PublishedRelease(
                requirements=chosen.requirements,
                pythons=overrides.pythons,
                pre=pre,
                indexes=indexes,
                wheel_variants=wheel_variants,
                gpu=wheel_variants and gpu is not GpuUse.off and runner.has_gpu(),
            )
            note("Downloading the release")
            log = note if verbose else lambda _: None
            subjects, unfetched = fetch_release(runner, release, scratch, log)
        if project:
            subjects = [with_settings(subject, plan, project, note) for subject in subjects]
        session = Session(
            engine=runner,
            overrides=overrides,
            indexes=indexes,
            source=packed_source(project or Path.cwd(), plan, test, chosen.files, scratch),
            gpu=gpu.value,
            stream=note if verbose else None,
        )
        verdicts = _recorded(session.verdicts(subjects), forget_failures=forget_failures)
    if report:
        write_page(verdicts, report)
    conclude(verdicts, unfetched)


def _recorded(coming: Iterable["ValidatedFile"], *, forget_failures: bool) -> list["ValidatedFile"]:
    """A failure is kept even if an error or a Ctrl-C ends the other trials."""
    from manyforge.cli.summary import say_faults
    from manyforge.cli.verdicts import announced, record_in_wheelhouses
    from manyforge.reports.manifest import MANIFEST
    from manyforge.wheelhouse.folder import Wheelhouse

    verdicts: list[ValidatedFile] = []
    houses: dict[Path, list[str]] = {}
    try:
        for verdict in coming:
            verdicts.append(announced(verdict))
            if (file := verdict.subject.file).with_name(MANIFEST).exists():
                houses.setdefault(file.parent, []).append(file.name)
        for folder, names in houses.items() if forget_failures else ():
            for failure in Wheelhouse(folder).forget_failures(names):
                note(f"note: forgotten: {failure.trial.file}: {failure}")
    finally:
        record_in_wheelhouses(verdicts)
    for folder in houses:
        say_faults(Wheelhouse(folder))
    return verdicts


def _index_options(
    index_url: str | None, extra_urls: Many, system_site_packages: bool, engine: EngineName
) -> "IndexOptions":
    from manyforge.in_container.validation.request import IndexOptions
    from manyforge.validation.targets import parse_index_url

    in_containers = engine != EngineName.local
    if system_site_packages and in_containers:
        raise UsageError(
            "--system-site-packages shows this machine's packages, which no container sees",
            next_step="add --engine local",
        )
    return IndexOptions(
        index_url=index_url
        and parse_index_url(index_url, "--index-url", in_containers=in_containers),
        extra_index_urls=tuple(
            parse_index_url(url, "--extra-index-url", in_containers=in_containers)
            for url in extra_urls or ()
        ),
        system_site_packages=system_site_packages,
    )
