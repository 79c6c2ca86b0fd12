"""The scheduled workflows that `init --ci` writes."""

import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import yaml

from manyforge.ci.rendering import installing, quoted, render
from manyforge.ci.shards import WAVES
from manyforge.errors import UsageError

_USUAL_STAGE = "build"
_RELEASE_JOBS = {"github": "github-release.yml", "pypi": "github-pypi.yml"}


def workflow(
    kind: Literal["github", "gitlab"], project: Path, release_to: Collection[str] = ()
) -> tuple[Path, str]:
    """Where the workflow belongs, which is at the top of the project's repository, and its text."""
    project = project.resolve()
    top = next((path for path in (project, *project.parents) if (path / ".git").exists()), project)
    folder = "." if project == top else f"./{project.relative_to(top).as_posix()}"
    if kind == "github":
        return top / ".github/workflows/wheels.yml", _github(folder, release_to)
    main = top / ".gitlab-ci.yml"
    taken = main.exists() and b"manyforge plan" not in main.read_bytes()
    stage = _stage_in(main) if taken else _USUAL_STAGE
    text = render("gitlab.yml", **installing(), project=quoted(folder), stage=quoted(stage))
    return (top / ".gitlab/wheels.yml" if taken else main), text


def _stage_in(pipeline: Path) -> str:
    """A stage that the pipeline lacks would make all of it invalid.

    `.pre` is always there, but a pipeline with no job in another stage is not run.
    """
    try:
        # This loader takes every value as text, and so knows GitLab's own tags too.
        *_, document = None, *yaml.load_all(pipeline.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{pipeline} is not valid YAML: {error}", next_step="mend it") from error
    listed = document.get("stages", ()) if isinstance(document, dict) else ()
    stages = [one for one in listed if isinstance(one, str) and one not in (".pre", ".post")]
    return stages[0] if stages and _USUAL_STAGE not in stages else _USUAL_STAGE


def _github(folder: str, release_to: Collection[str]) -> str:
    if "${{" in folder:
        raise UsageError(
            f"GitHub would read the folder name {folder!r} as an expression",
            next_step="rename the folder",
        )
    names = [f"wave-{wave}" for wave in range(1, WAVES + 1)]
    cache = render("github-cache.yml")
    steps = {
        "cache": cache,
        "set_up": render("github-set-up.yml", **installing()),
        "wheelhouse": render("github-wheelhouse.yml", cache=cache),
    }
    waves = (
        render(
            "github-wave.yml",
            wave=name,
            earlier=", ".join(["plan", *names[:index]]),
            **steps,
            build=render("shard.sh"),
            collect=render("collect.sh"),
        )
        for index, name in enumerate(names)
    )
    releases = [
        render(template, **steps, release=render("release.sh"))
        for place, template in _RELEASE_JOBS.items()
        if place in release_to
    ]
    usual = render(
        "github.yml",
        triggers="workflow_dispatch:" + '\npush:\n  tags: ["v*"]' * bool(releases),
        **installing(),
        project=quoted(folder),
        **steps,
        outputs="\n".join(f"{name}: ${{{{ steps.plan.outputs.{name} }}}}" for name in names),
        waves="\n".join(waves),
        all_waves=", ".join(names),
    )
    return "\n".join([usual, *(textwrap.indent(jobs, "  ") for jobs in releases)])
