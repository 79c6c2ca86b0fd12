"""`manyforge retag`: other tags or a label for a wheel, without rebuilding it."""

from pathlib import Path
from typing import Annotated

import typer

from manyforge.cli.options import flag, require_files
from manyforge.errors import UsageError


def command(
    wheels: Annotated[list[Path], typer.Argument(help="The wheels.", metavar="WHEEL...")],
    python_tag: Annotated[str | None, flag("python-tag", "As py3 or cp39.", "TAG")] = None,
    abi_tag: Annotated[str | None, flag("abi-tag", "As none or abi3.", "TAG")] = None,
    platform_tag: Annotated[
        str | None, flag("platform-tag", "As manylinux_2_28_x86_64.", "TAG")
    ] = None,
    local_version: Annotated[
        str | None, flag("local-version", "A label to add, as cu124; '' removes any.", "LABEL")
    ] = None,
    output: Annotated[Path, flag("output", "Where to write.", "DIR")] = Path("wheelhouse"),
) -> None:
    """Change a wheel's tags or local version, and print the new path. Refuses an untrue tag."""
    from manyforge.checks.run import require_true_tags
    from manyforge.wheels.names import WheelName, parse_tags
    from manyforge.wheels.rewrite import Retag, new_name, write_as

    retag = Retag(
        pythons=() if python_tag is None else parse_tags(python_tag),
        abis=() if abi_tag is None else parse_tags(abi_tag),
        platforms=() if platform_tag is None else parse_tags(platform_tag),
        label=local_version,
    )
    if retag == Retag():
        raise UsageError(
            "nothing to change",
            next_step="give --python-tag, --abi-tag, --platform-tag or --local-version",
        )
    require_files(wheels)
    if output.exists() and not output.is_dir():
        raise UsageError(f'"{output}" is not a folder', next_step="give --output a folder")
    # All is judged before anything is written.
    planned: dict[WheelName, Path] = {}
    for wheel in wheels:
        name = new_name(wheel, retag)
        if not planned.setdefault(name, wheel).samefile(wheel):
            raise UsageError(
                f"{planned[name]} and {wheel} would both become {name}",
                next_step="retag only one of them",
            )
        require_true_tags(wheel, name, retag)
    for name, wheel in planned.items():
        print(write_as(wheel, name, output))
