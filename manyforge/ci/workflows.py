"""The scheduled workflows that `init --ci` writes."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

import yaml

from manyforge.ci.rendering import render
from manyforge.ci.shards import WAVES
from manyforge.errors import UsageError

_USUAL_STAGE = "build"


def workflow(
    kind: Literal["github", "gitlab"], project: Path, release_to: Collection[str] = ()
) -> tuple[Path, str]:
    """Return the workflow's path, at the top of the project's repository, and its text."""
    project = project.resolve()
    top = next((path for path in (project, *project.parents) if (path / ".git").exists()), project)
    folder = "." if project == top else f"./{project.relative_to(top).as_posix()}"
    if kind == "github":
        return top / ".github/workflows/wheels.yml", _github(folder, release_to)
    main = top / ".gitlab-ci.yml"
    taken = main.exists() and b"manyforge plan" not in main.read_bytes()
    stage = _stage_in(main) if taken else _USUAL_STAGE
    text = render("gitlab.yml", project=folder, stage=stage)
    return (top / ".gitlab/wheels.yml" if taken else main), text


def _stage_in(pipeline: Path) -> str:
    """Choose a stage that the pipeline has, because any other would make it invalid.

    `.pre` always exists, but GitLab does not run a pipeline that has no job in another stage.
    """
    try:
        # This loader takes every value as text, and so knows GitLab's own tags too.
        *_, document = None, *yaml.load_all(pipeline.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{pipeline} is not valid YAML: {error}", next_step="mend it") from error
    listed = document.get("stages", ()) if isinstance(document, dict) else ()
    stages = [
        stage for stage in listed if isinstance(stage, str) and stage not in (".pre", ".post")
    ]
    return stages[0] if stages and _USUAL_STAGE not in stages else _USUAL_STAGE


def _github(folder: str, release_to: Collection[str]) -> str:
    if "${{" in folder:
        raise UsageError(
            f"GitHub would read the folder name {folder!r} as an expression",
            next_step="rename the folder",
        )
    waves = [f"wave-{wave}" for wave in range(1, WAVES + 1)]
    return render("github.yml", project=folder, waves=waves, release_to=release_to)
