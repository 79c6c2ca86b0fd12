"""`manyforge doctor`"""

import typer

from manyforge.cli import options
from manyforge.errors import UnfitEnvironment


def command(network: options.Network = None) -> None:
    """Check the daemon, disk, memory, network, GPU and emulation."""
    from manyforge.images.doctor import examine

    unfit = False
    for diagnosis in examine(network):
        unfit |= diagnosis.status == "error"
        print(f"{diagnosis.status:8} {diagnosis.check:10} {diagnosis.message}", flush=True)
        if diagnosis.remedy:
            print(f"{'':19} next: {diagnosis.remedy}", flush=True)
    if unfit:
        raise typer.Exit(UnfitEnvironment.exit_code)
