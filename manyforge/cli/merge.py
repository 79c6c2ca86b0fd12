"""`manyforge merge`: the wheelhouses of a plan's shards, made into one."""

from pathlib import Path
from typing import Annotated

import typer

from manyforge.cli import options
from manyforge.cli.output import note
from manyforge.errors import ForgeError

# Not MANYFORGE_ONLY: there a pattern also takes what its jobs need, which would be dropped here.
_ONLY = typer.Option(
    "--only", help="Take only jobs whose id matches.", metavar="GLOB", envvar="MANYFORGE_MERGE_ONLY"
)


def command(
    shards: Annotated[
        list[Path],
        typer.Argument(
            help="The shards' output folders, and wheels that were built elsewhere.",
            metavar="SHARD...",
        ),
    ],
    output: options.Output = Path("wheelhouse"),
    plan: Annotated[
        Path | None,
        options.flag("plan", "From `plan --format json`: all its jobs must be there.", "FILE"),
    ] = None,
    only: Annotated[options.Many, _ONLY] = None,
    partial: Annotated[
        bool, options.flag("partial", "Succeed even if the result is incomplete.")
    ] = False,
    from_cache: Annotated[
        str | None, options.flag("from-cache", "Fetch the files that shards left there.", "URL")
    ] = None,
    to_cache: Annotated[
        str | None, options.flag("to-cache", "Leave the files there, not in the output.", "URL")
    ] = None,
    ignore: Annotated[
        options.Many,
        options.flag("ignore", "Leave this check out for wheels from elsewhere.", "CHECK"),
    ] = None,
) -> None:
    """Merge the shards of a CI run into one wheelhouse, with one manifest and report."""
    from manyforge.checks.run import require_check_names
    from manyforge.reports.manifest import shortened
    from manyforge.storage.open import open_storage
    from manyforge.wheelhouse.folder import REPORT
    from manyforge.wheelhouse.handover import fetch_from_cache, move_to_cache
    from manyforge.wheelhouse.merge import merge, read_plan

    require_check_names(options.split_commas(ignore))
    wheels = [path for path in shards if path.suffix == ".whl" and not path.is_dir()]
    shards = [path for path in shards if path not in wheels]
    if from_cache:
        cache = open_storage(from_cache)
        for shard in shards:
            fetch_from_cache(shard, cache)
    if plan is None and not partial:
        note("without --plan, a shard that is not named cannot be noticed as missing")
    manifest = merge(
        shards,
        output,
        plan=read_plan(plan) if plan else None,
        only=options.split_commas(only),
        wheels=wheels,
        ignore=options.split_commas(ignore),
        summary=not partial,
        notify=note,
    )
    if to_cache:
        move_to_cache(output, open_storage(to_cache))
    else:
        for name in dict.fromkeys(item.file for job in manifest.jobs for item in job.artifacts):
            print(output / name)
    reasons = manifest.incomplete()
    for reason in shortened(reasons):
        note(reason)
    if reasons and not partial:
        raise ForgeError(
            f"{output} is incomplete, and `manyforge publish` will refuse it",
            next_step=f"read {output / REPORT}, {manifest.remedy()}; then merge again",
        )
