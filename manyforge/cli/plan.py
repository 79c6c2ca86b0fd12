"""`manyforge plan`: list the jobs, and the cells left out with the reason."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from manyforge.cli import options
from manyforge.cli.output import print_json
from manyforge.cli.planning import planned
from manyforge.errors import UsageError
from manyforge.plan.job import Selection


class Format(StrEnum):
    table = "table"
    json = "json"
    github = "github"
    gitlab = "gitlab"


def command(
    project: options.Project = Path(),
    format: Annotated[
        Format, options.flag("format", "github gives a job matrix, gitlab a child pipeline.")
    ] = Format.table,
    runners: Annotated[
        int | None, options.flag("runners", "For github and gitlab: runners at once.", "N")
    ] = None,
    platform: options.Platform = None,
    python: options.Python = None,
    cuda: options.Cuda = None,
    torch: options.Torch = None,
    gpu_archs: options.GpuArchs = None,
    no_common: options.NoCommon = False,
    no_pytorch: options.NoPytorch = False,
    no_jax: options.NoJax = False,
    no_paddle: options.NoPaddle = False,
    skip: options.Skip = None,
    only: options.Only = None,
    ref: options.Ref = None,
    env: options.Env = None,
    image: options.BaseImage = None,
    config: options.Config = None,
) -> None:
    """List the jobs, and the cells left out with the reason."""
    from manyforge.plan.listing import plan_document, plan_table

    if runners is not None and runners < 1:
        raise UsageError(f'--runners: "{runners}" is too few', next_step="ask for one or more")
    selection = options.selection(
        platform=platform,
        python=python,
        cuda=cuda,
        torch=torch,
        gpu_archs=gpu_archs,
        no_common=no_common,
        no_pytorch=no_pytorch,
        no_jax=no_jax,
        no_paddle=no_paddle,
        skip=skip,
        only=only,
        env=env,
        image=image,
    )
    arguments = _as_arguments(selection, ref=ref, config=config)
    with planned(project, selection, ref=ref, config=config) as (plan, _):
        if format is Format.table:
            print(plan_table(plan))
        elif format is Format.json:
            print_json(plan_document(plan))
        elif format is Format.github:
            from manyforge.ci.github import matrix

            print(matrix(plan, runners=runners, arguments=arguments))
        else:
            from manyforge.ci.gitlab import child_pipeline

            print(child_pipeline(plan, runners=runners, arguments=arguments).rstrip("\n"))


def _as_arguments(selection: Selection, *, ref: str | None, config: Path | None) -> list[str]:
    """The flags that give `run` on another machine the same plan."""
    arguments = []
    for name, said in {**vars(selection), "ref": ref, "config": config}.items():
        for value in filter(None, said if isinstance(said, tuple) else (said,)):
            arguments += [f"--{name.replace('_', '-')}", str(value)]
    return arguments
