"""`manyforge doctor`"""

import typer

from manyforge.cli import options
from manyforge.errors import UnfitEnvironment


def command(network: options.Network = None) -> None:
    """Check the daemon, disk, memory, network, GPU and emulation."""
    from manyforge.images.doctor import examine

    unfit = False
    for verdict in examine(network):
        unfit |= verdict.status == "error"
        print(f"{verdict.status:8} {verdict.check:10} {verdict.message}", flush=True)
        if verdict.remedy:
            print(f"{'':19} next: {verdict.remedy}", flush=True)
    if unfit:
        raise typer.Exit(UnfitEnvironment.exit_code)
