"""`manyforge shell`"""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from manyforge.cli import options
from manyforge.cli.output import note
from manyforge.cli.planning import JobFlags, planned, with_flags
from manyforge.errors import UsageError


@with_flags
def command(
    job: Annotated[str, typer.Argument(help="A job's id, as `plan` lists it.", metavar="JOB")],
    project: Annotated[Path, options.flag("project", "The project's folder.", "DIR")] = Path(),
    *,
    flags: JobFlags,
    output: options.Output = Path("wheelhouse"),
    engine: options.Engine = options.EngineName.docker,
    network: options.Network = None,
) -> None:
    """Open a shell in a job's environment, ready to rerun its build."""
    from manyforge.run.context import RunOptions
    from manyforge.run.shell import open_shell

    settings = RunOptions(output=output, engine=engine.value, network=network)
    with planned(project, flags) as (plan, folder, tree):
        jobs = {job.id: job for job in plan.jobs}
        if job not in jobs:
            nearest = get_close_matches(job, jobs, n=3, cutoff=0)
            raise UsageError(
                f'the plan has no job "{job}"',
                next_step=f"try {', '.join(nearest)}; `manyforge plan` lists them all",
            )
        raise typer.Exit(open_shell(plan, jobs[job], folder, tree, settings, note))
