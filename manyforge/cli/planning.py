"""From flags to a plan and its source tree: the first step of every command that builds."""

import inspect
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from manyforge.cli import options
from manyforge.cli.options import Many, flag, split_commas
from manyforge.cli.output import note
from manyforge.errors import UsageError
from manyforge.files import SDIST_ENDINGS
from manyforge.model.job import Plan, Selection

# It has no `envvar`, since typer would cut the variable at every space, also inside quotes.
_ENV = typer.Option(
    "--env", help="Set a variable in every build. [env var: MANYFORGE_ENV]", metavar="NAME=VALUE"
)


@dataclass(frozen=True, kw_only=True)
class JobFlags:
    """The flags that decide what a project's jobs are."""

    platform: Annotated[Many, flag("platform", "Platform tags to build for.", "TAG")] = None
    python: options.Python = None
    cuda: Annotated[Many, flag("cuda", "CUDA versions, as 12.4, cu124 or cpu.", "VERSION")] = None
    rocm: Annotated[Many, flag("rocm", "ROCm versions, as 6.3.", "VERSION")] = None
    xpu: Annotated[Many, flag("xpu", "oneAPI versions for Intel, as 2025.3.", "VERSION")] = None
    torch: Annotated[Many, flag("torch", "torch versions to build against.", "VERSION")] = None
    gpu_archs: Annotated[Many, flag("gpu-archs", "GPU architectures, as 8.0,9.0+PTX.", "ARCHS")] = (
        None
    )
    ref: Annotated[
        str | None, flag("ref", "Use this branch, tag or commit.", "REF", "TARGET_BRANCH")
    ] = None
    package: Annotated[
        str | None, flag("package", "Build this package's released sdist.", "NAME[==VERSION]")
    ] = None
    env: Annotated[Many, _ENV] = None
    image: Annotated[str | None, flag("image", "Build on this base image.", "NAME")] = None
    config: options.Config = None
    environment: Annotated[
        str | None, flag("for", "Build for this environment or interpreter.", "ENVIRONMENT")
    ] = None
    torch_releases: Annotated[
        str | None, flag("torch-releases", "What a plan recorded for a range of torch.", "JSON")
    ] = None

    def selection(self) -> Selection:
        return Selection(
            platform=split_commas(self.platform),
            python=split_commas(self.python),
            cuda=split_commas(self.cuda),
            rocm=split_commas(self.rocm),
            xpu=split_commas(self.xpu),
            torch=split_commas(self.torch),
            gpu_archs=split_commas(self.gpu_archs),
            env=tuple(self.env or _assignments_in_variable()),
            image=self.image,
        )

    def arguments(self, plan: Plan) -> list[str]:
        """The arguments that give `run` the same plan elsewhere, without the environment."""
        arguments = []
        everything = {
            **vars(self.selection()),
            "ref": self.ref,
            "package": self.package,
            "config": self.config,
            "torch_releases": plan.torch_releases,
        }
        for name, said in everything.items():
            for value in filter(None, said if isinstance(said, tuple) else (said,)):
                arguments += [f"--{name.replace('_', '-')}", str(value)]
        return arguments


@dataclass(frozen=True, kw_only=True)
class PlanFlags(JobFlags):
    """The flags of `JobFlags`, and those that pick some of the jobs."""

    no_common: Annotated[bool, flag("no-common", "Leave out the stage common.")] = False
    no_pytorch: Annotated[bool, flag("no-pytorch", "Leave out the stage torch.")] = False
    no_jax: Annotated[bool, flag("no-jax", "Leave out the stage jax.")] = False
    no_paddle: Annotated[bool, flag("no-paddle", "Leave out the stage paddle.")] = False
    skip: Annotated[Many, flag("skip", "Leave out this stage.", "STAGE")] = None
    only: Annotated[
        Many, flag("only", "Only jobs whose id matches, and what they need.", "GLOB")
    ] = None
    missing_from: Annotated[
        str | None, flag("missing-from", "Leave out what this index already has.", "INDEX")
    ] = None
    known_version: Annotated[
        str | None, flag("known-version", "For --missing-from: what the build gives.", "VERSION")
    ] = None

    def selection(self) -> Selection:
        switches = {
            "common": self.no_common,
            "torch": self.no_pytorch,
            "jax": self.no_jax,
            "paddle": self.no_paddle,
        }
        skip = split_commas(self.skip) + tuple(stage for stage, off in switches.items() if off)
        return replace(super().selection(), skip=skip, only=split_commas(self.only))


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Present the fields of the parameter `flags` as options, since typer has no option groups."""
    parameters = list(inspect.signature(command).parameters.values())
    place = [parameter.name for parameter in parameters].index("flags")
    group = parameters[place].annotation
    fields = inspect.signature(group).parameters
    parameters[place : place + 1] = fields.values()

    @wraps(command)
    def gathering(**values: Any) -> None:
        flags = group(**{name: values.pop(name) for name in fields})
        command(flags=flags, **values)

    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering


class Planned(NamedTuple):
    plan: Plan
    project: Path  # the folder with the settings and the files of `include`
    tree: Path  # the same, or its copy at `--ref`


@contextmanager
def planned(named: Path, flags: JobFlags, last_torch: str | None = None) -> Iterator[Planned]:
    from manyforge.plan.environment import read_environment
    from manyforge.plan.planner import plan_settings
    from manyforge.settings.file import read_settings
    from manyforge.source.checkout import source_tree

    selection = replace(flags.selection(), last_torch=last_torch)
    environment = read_environment(flags.environment) if flags.environment else None
    with _project_folder(named, flags) as project:
        # First, so that a slip in the settings is reported before a ref is checked out.
        settings, remarks = read_settings(project, flags.config)
        with source_tree(project, flags.ref) as tree:
            plan = plan_settings(
                settings,
                selection,
                tree,
                remarks,
                torch_releases=flags.torch_releases or "",
                environment=environment,
            )
            if isinstance(flags, PlanFlags) and flags.missing_from:
                from manyforge.publish.missing import only_missing

                plan = only_missing(plan, tree, flags.missing_from, flags.known_version)
            for notice in plan.notices:
                note(f"note: {notice}")
            yield Planned(plan, project, tree)


@contextmanager
def _project_folder(named: Path, flags: JobFlags) -> Iterator[Path]:
    """Only `--package` downloads, so that a mistyped folder never builds a stranger's code."""
    if not flags.package and not (named.name.lower().endswith(SDIST_ENDINGS) and named.is_file()):
        yield named
        return
    from manyforge.host import host_access
    from manyforge.package_index import usual_indexes
    from manyforge.source.released import downloaded, unpacked

    if flags.ref or (flags.package and named != Path()):
        other = "--ref" if flags.ref else f'the project "{named}"'
        raise UsageError(f"an sdist cannot be built together with {other}", next_step="drop one")
    with ExitStack() as stack:
        if flags.package:
            sdist = downloaded(flags.package, usual_indexes(), host_access().ca_bundle)
            named = stack.enter_context(sdist)
            note(f"note: Downloaded {named.name}.")
        yield stack.enter_context(unpacked(named))


def _assignments_in_variable() -> list[str]:
    try:
        return shlex.split(os.environ.get("MANYFORGE_ENV", ""))
    except ValueError as error:
        raise UsageError(
            f"MANYFORGE_ENV cannot be read: {error}",
            next_step='write it as a shell would read it: A=1 B="two words"',
        ) from error
