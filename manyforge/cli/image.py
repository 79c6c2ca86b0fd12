"""`manyforge image`"""

from contextlib import closing
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from manyforge.cli import options
from manyforge.cli.output import note, print_json
from manyforge.cli.planning import planned
from manyforge.errors import UsageError
from manyforge.images.spec import ImageSpec, build_spec
from manyforge.plan.job import Job, Plan

if TYPE_CHECKING:
    from manyforge.images.upkeep import Stored

command = typer.Typer(help="Make, list and remove images.", no_args_is_help=True)
_SHOWN_VERSIONS = ("cuda", "cudnn", "gcc", "base")


class Format(StrEnum):
    text = "text"
    json = "json"


def _specs(plan: Plan) -> list[ImageSpec]:
    """Build images first."""
    from manyforge.validation.job import runtime_specs

    known = {job.id: job for job in (*plan.borrowed, *plan.jobs)}

    def needed(job: Job) -> list[Job]:
        direct = [known[name] for name in job.needs if name in known]
        return [each for other in direct for each in (*needed(other), other)]

    runtime = (spec for job in plan.jobs for spec in runtime_specs(job, needed(job)))
    return list(dict.fromkeys([*map(build_spec, plan.jobs), *runtime]))


@command.command()
def build(
    project: options.Project = Path(),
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
    network: options.Network = None,
    cache_url: options.CacheUrl = None,
    cache_read_only: options.CacheReadOnly = False,
    image_registry: options.ImageRegistry = None,
) -> None:
    """Prepare the images of a plan, save them where asked, and print their names."""
    from manyforge.daemon.connection import connect
    from manyforge.images.maker import ImageMaker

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
    with planned(project, selection, ref=ref, config=config) as (plan, _):
        specs = _specs(plan)
    maker = ImageMaker(
        connect(),
        network=network,
        notify=lambda message: note(f"note: {message}"),
        cache_url=cache_url,
        cache_read_only=cache_read_only,
        registry=image_registry,
    )
    printed = set()
    with closing(maker):
        for spec in specs:
            made = maker.image(spec, note)
            if made.name not in printed:
                maker.save(made.name, note)
                printed.add(made.name)
                print(made.name, flush=True)


def _row(image: "Stored") -> dict[str, object]:
    return {
        "name": image.name,
        "id": image.id,
        "size": image.size,
        "last_used": datetime.fromtimestamp(image.last_used, UTC).isoformat(timespec="seconds"),
        "pythons": list(image.description.pythons) if image.description else [],
        "versions": dict(image.description.versions) if image.description else {},
    }


def _contents(image: "Stored") -> str:
    if image.description is None:
        return ""
    versions = image.description.versions
    shown = [f"{name} {versions[name]}" for name in _SHOWN_VERSIONS if name in versions]
    return ", ".join([*shown, f"python {' '.join(image.description.pythons)}"])


@command.command("list")
def list_images(
    format: Annotated[Format, typer.Option(help="How to write the result.")] = Format.text,
) -> None:
    """Show manyforge's images. Their sizes include the layers that they share."""
    from rich.filesize import decimal

    from manyforge.daemon.connection import connect
    from manyforge.daemon.failures import daemon_errors
    from manyforge.images.upkeep import finished_images

    daemon = connect()
    with daemon_errors(daemon):
        images = finished_images(daemon.api)
    if format == Format.json:
        print_json({"images": [_row(image) for image in images]})
        return
    if not images:
        note("no images yet; `manyforge run` and `manyforge image build` make them")
    width = max((len(image.name) for image in images), default=0)
    for image in images:
        used = datetime.fromtimestamp(image.last_used).date()
        print(f"{image.name:{width}}  {decimal(image.size):>8}  used {used}  {_contents(image)}")


@command.command()
def prune(
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Only these images, whatever their age.", metavar="[NAME|GLOB]..."),
    ] = None,
    older_than: Annotated[
        str | None,
        options.flag("older-than", "Remove what was last used before then, as 7d.", "AGE"),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Remove every image, and the packages kept for them.")
    ] = False,
) -> None:
    """Remove manyforge's images; by default those unused for 30 days."""
    from manyforge.daemon.connection import connect
    from manyforge.daemon.failures import daemon_errors
    from manyforge.daemon.labels import remove_orphans
    from manyforge.images import upkeep
    from manyforge.settings.values import parse_duration

    if everything and (names or older_than):
        raise UsageError("--all goes with no name and no --older-than", next_step="choose one")
    any_age = everything or (names and not older_than)
    try:
        age = None if any_age else parse_duration(older_than or "30d")
    except ValueError as error:
        raise UsageError(f"--older-than: {error}", next_step="correct --older-than") from error
    daemon = connect()
    with daemon_errors(daemon):
        remove_orphans(daemon.api)
        pruned = upkeep.prune(daemon.api, older_than=age, patterns=names or ())
        if everything:
            upkeep.remove_downloads(daemon.api)
    for name in pruned.removed:
        print(f"removed {name}")
    for name in pruned.in_use:
        note(f"kept {name}: a container uses it")
    if not (pruned.removed or pruned.in_use):
        note("no image to remove")
