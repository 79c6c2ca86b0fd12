"""Flags that several commands share. Each has a `MANYFORGE_*` variable."""

import os
import shlex
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from manyforge.errors import UsageError
from manyforge.plan.job import Selection


class EngineName(StrEnum):
    docker = "docker"
    local = "local"


class GpuUse(StrEnum):
    auto = "auto"
    require = "require"
    off = "off"


def flag(name: str, help: str, metavar: str | None = None, *also: str) -> Any:
    """`--name`, also read from `MANYFORGE_NAME` and then from the variables in `also`."""
    variable = "MANYFORGE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=help, metavar=metavar, envvar=[variable, *also])


Many = list[str] | None

Project = Annotated[Path, typer.Argument(help="The project's folder.", metavar="[PROJECT]")]
Platform = Annotated[Many, flag("platform", "Platform tags to build for.", "TAG")]
Python = Annotated[Many, flag("python", "Interpreters, as 3.10 or cp310.", "VERSION")]
Cuda = Annotated[Many, flag("cuda", "CUDA versions, as 12.4, cu124 or cpu.", "VERSION")]
Torch = Annotated[Many, flag("torch", "torch versions to build against.", "VERSION")]
GpuArchs = Annotated[Many, flag("gpu-archs", "GPU architectures, as 8.0,9.0+PTX.", "ARCHS")]
NoCommon = Annotated[bool, flag("no-common", "Leave out the stage common.")]
NoPytorch = Annotated[bool, flag("no-pytorch", "Leave out the stage torch.")]
NoJax = Annotated[bool, flag("no-jax", "Leave out the stage jax.")]
NoPaddle = Annotated[bool, flag("no-paddle", "Leave out the stage paddle.")]
Skip = Annotated[Many, flag("skip", "Leave out this stage.", "STAGE")]
Only = Annotated[Many, flag("only", "Only jobs whose id matches, and what they need.", "GLOB")]
Ref = Annotated[str | None, flag("ref", "Use this branch, tag or commit.", "REF", "TARGET_BRANCH")]
Env = Annotated[
    Many,
    # typer would cut the variable at every space, also inside quotes.
    typer.Option(
        "--env",
        help="Set a variable in every build. [env var: MANYFORGE_ENV]",
        metavar="NAME=VALUE",
    ),
]
BaseImage = Annotated[str | None, flag("image", "Build on this base image.", "NAME")]
Config = Annotated[Path | None, flag("config", "Read the settings from this file.", "FILE")]
Output = Annotated[Path, flag("output", "The wheelhouse.", "DIR")]
Engine = Annotated[EngineName, flag("engine", "Where jobs run; local uses no containers.")]
Network = Annotated[str | None, flag("network", "The Docker network for containers.", "NAME")]
Gpu = Annotated[GpuUse, flag("gpu", "Whether validation uses a GPU.")]
CacheUrl = Annotated[str | None, flag("cache-url", "A shared cache: a folder or s3://.", "URL")]
CacheReadOnly = Annotated[bool, flag("cache-read-only", "Add nothing to the shared cache.")]
ImageRegistry = Annotated[
    str | None, flag("image-registry", "Load and save images in this repository.", "NAME")
]
Verbose = Annotated[bool, flag("verbose", "Stream the output of commands.")]


def split_commas(values: Iterable[str] | None) -> tuple[str, ...]:
    """A flag may be repeated, or hold several values separated by commas."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(part for part in parts if part)


def _assignments_in_variable() -> list[str]:
    try:
        return shlex.split(os.environ.get("MANYFORGE_ENV", ""))
    except ValueError as error:
        raise UsageError(
            f"MANYFORGE_ENV cannot be read: {error}",
            next_step='write it as a shell would read it: A=1 B="two words"',
        ) from error


def selection(
    *,
    platform: Many = None,
    python: Many = None,
    cuda: Many = None,
    torch: Many = None,
    gpu_archs: Many = None,
    no_common: bool = False,
    no_pytorch: bool = False,
    no_jax: bool = False,
    no_paddle: bool = False,
    skip: Many = None,
    only: Many = None,
    env: Many = None,
    image: str | None = None,
) -> Selection:
    switches = {"common": no_common, "torch": no_pytorch, "jax": no_jax, "paddle": no_paddle}
    return Selection(
        platform=split_commas(platform),
        python=split_commas(python),
        cuda=split_commas(cuda),
        torch=split_commas(torch),
        gpu_archs=split_commas(gpu_archs),
        skip=split_commas(skip) + tuple(stage for stage, off in switches.items() if off),
        only=split_commas(only),
        env=tuple(env or _assignments_in_variable()),
        image=image,
    )
