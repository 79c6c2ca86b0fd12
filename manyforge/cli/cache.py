"""`manyforge cache`"""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from manyforge.cli import options
from manyforge.cli.options import parsed
from manyforge.cli.output import note, print_json

if TYPE_CHECKING:
    from manyforge.in_container.caches import Pruning
    from manyforge.run.prune import CacheState

command = typer.Typer(help="Show and prune the caches.", no_args_is_help=True)


def _states(engine_name: str, pruning: "Pruning") -> list["CacheState"]:
    from manyforge.engines.open import open_engine
    from manyforge.run.prune import engine_caches, job_cache

    with closing(open_engine(engine_name, notify=note)) as engine:
        return [job_cache(pruning), *engine_caches(engine, pruning, note)]


@command.command()
def info(
    engine: options.Engine = options.EngineName.docker,
    format: options.Format = options.TextOrJson.text,
) -> None:
    """Show each cache's size and place."""
    from rich.filesize import decimal

    from manyforge.in_container.caches import Pruning

    states = _states(engine, Pruning())
    if format is options.TextOrJson.json:
        rows = [
            {"name": state.name, "size": state.usage.size, "place": state.place} for state in states
        ]
        print_json({"caches": rows})
        return
    for state in states:
        print(f"{state.name:10} {decimal(state.usage.size):>10}  {state.place}")


@command.command()
def prune(
    older_than: options.OlderThan = None,
    max_size: Annotated[
        str | None, typer.Option(help="Cut each cache to this size, as 20GB.", metavar="SIZE")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Empty the job and compiler caches.")
    ] = False,
    downloads: Annotated[bool, typer.Option("--downloads", help="Empty the downloads.")] = False,
    engine: options.Engine = options.EngineName.docker,
) -> None:
    """Remove job results, compiled objects and downloads; by default those unused for 30 days."""
    from rich.filesize import decimal

    from manyforge.in_container.caches import Pruning
    from manyforge.settings.values import parse_duration, parse_size

    if older_than is None and max_size is None and not (everything or downloads):
        older_than = "30d"
    age = None if older_than is None else parsed("--older-than", parse_duration, older_than)
    size = None if max_size is None else parsed("--max-size", parse_size, max_size)
    pruning = Pruning(older_than=age, max_size=size, everything=everything, downloads=downloads)
    for state in _states(engine, pruning):
        freed, left = decimal(state.usage.freed), decimal(state.usage.size)
        print(f"{state.name:10} freed {freed}, {left} left")
