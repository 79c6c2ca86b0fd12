"""The scheduled workflows that `init --ci` writes."""

from pathlib import Path
from typing import Literal

from manyforge.ci.rendering import quoted, render, requirement
from manyforge.ci.shards import WAVES
from manyforge.errors import UsageError


def workflow(kind: Literal["github", "gitlab"], project: Path) -> tuple[Path, str]:
    """Where the workflow belongs, which is at the top of the project's repository, and its text."""
    project = project.resolve()
    top = next((path for path in (project, *project.parents) if (path / ".git").exists()), project)
    folder = "." if project == top else f"./{project.relative_to(top)}"
    if kind == "github":
        return top / ".github/workflows/wheels.yml", _github(folder)
    text = render("gitlab.yml", install=quoted(requirement()), project=quoted(folder))
    main = top / ".gitlab-ci.yml"
    taken = main.exists() and b"manyforge plan" not in main.read_bytes()
    return (top / ".gitlab/wheels.yml" if taken else main), text


def _github(folder: str) -> str:
    if "${{" in folder:
        raise UsageError(
            f"GitHub would read the folder name {folder!r} as an expression",
            next_step="rename the folder",
        )
    names = [f"wave-{wave}" for wave in range(1, WAVES + 1)]
    set_up = render("github-set-up.yml")
    waves = (
        render(
            "github-wave.yml",
            wave=name,
            earlier=", ".join(["plan", *names[:index]]),
            set_up=set_up,
            build=render("shard.sh"),
            collect=render("collect.sh"),
        )
        for index, name in enumerate(names)
    )
    return render(
        "github.yml",
        install=quoted(requirement()),
        project=quoted(folder),
        set_up=set_up,
        outputs="\n".join(f"{name}: ${{{{ steps.plan.outputs.{name} }}}}" for name in names),
        waves="\n".join(waves),
        all_waves=", ".join(names),
    )
