"""`manyforge shell`"""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from manyforge.cli import options
from manyforge.cli.output import note
from manyforge.errors import UsageError


def command(
    job: Annotated[str, typer.Argument(help="A job's id, as `plan` lists it.", metavar="JOB")],
    project: Annotated[Path, options.flag("project", "The project's folder.", "DIR")] = Path(),
    platform: options.Platform = None,
    python: options.Python = None,
    cuda: options.Cuda = None,
    torch: options.Torch = None,
    gpu_archs: options.GpuArchs = None,
    ref: options.Ref = None,
    env: options.Env = None,
    image: options.BaseImage = None,
    config: options.Config = None,
    output: options.Output = Path("wheelhouse"),
    engine: options.Engine = options.EngineName.docker,
    network: options.Network = None,
) -> None:
    """Open a shell in a job's environment, ready to rerun its build."""
    from manyforge.cli.planning import planned
    from manyforge.pipeline.context import RunOptions
    from manyforge.pipeline.shell import open_shell

    selection = options.selection(
        platform=platform,
        python=python,
        cuda=cuda,
        torch=torch,
        gpu_archs=gpu_archs,
        env=env,
        image=image,
    )
    settings = RunOptions(output=output, engine=engine.value, network=network)
    with planned(project, selection, ref=ref, config=config) as (plan, tree):
        jobs = {one.id: one for one in plan.jobs}
        if job not in jobs:
            nearest = get_close_matches(job, jobs, n=3, cutoff=0)
            raise UsageError(
                f'the plan has no job "{job}"',
                next_step=f"try {', '.join(nearest)}; `manyforge plan` lists them all",
            )
        raise typer.Exit(open_shell(plan, jobs[job], project, tree, settings, note))
