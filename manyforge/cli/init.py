"""`manyforge init`: write the discovered settings, and a scheduled workflow."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from manyforge.cli import options
from manyforge.cli.output import note
from manyforge.errors import UsageError
from manyforge.files import write_whole


class Ci(StrEnum):
    github = "github"
    gitlab = "gitlab"


class Release(StrEnum):
    github = "github"
    pypi = "pypi"


def command(
    project: options.Project = Path(),
    ci: Annotated[Ci | None, options.flag("ci", "Also write a scheduled workflow.")] = None,
    release_to: Annotated[
        list[Release] | None,
        options.flag("release-to", "With --ci github: where a tag's wheels are released."),
    ] = None,
    force: Annotated[bool, options.flag("force", "Replace a file that exists.")] = False,
) -> None:
    """Write the discovered settings as a commented manyforge.toml."""
    from manyforge.ci.rendering import requirement
    from manyforge.ci.workflows import workflow
    from manyforge.model.job import Selection
    from manyforge.plan.conflicts import refuse_labels_for_pypi
    from manyforge.plan.init_template import starter_settings
    from manyforge.plan.planner import plan_project
    from manyforge.project.metadata import Package
    from manyforge.settings.cibuildwheel import carry_over
    from manyforge.settings.file import SETTINGS_FILE, check_project, settings_files, settings_place
    from manyforge.settings.writing import printable

    if release_to and ci is not Ci.github:
        raise UsageError("--release-to adds jobs to GitHub's workflow", next_step="add --ci github")
    check_project(project)
    existing = settings_place(project)
    files: dict[Path, str] = {}
    left_behind: tuple[str, ...] = ()
    if existing and ci:
        note(f"note: Keeping the settings in {existing}.")
    elif existing and not force:
        raise UsageError(
            f"the project already has settings, in {existing}",
            next_step="add --force to start afresh, or --ci github to add only a workflow",
        )
    else:
        carried = carry_over(project, Package(project, ".").requires_python.value)
        target = next(iter(settings_files(project)), project / SETTINGS_FILE)
        files[target], left_behind = starter_settings(project, carried), carried.left_behind
    if Release.pypi in (release_to or ()):
        # The settings that `init` writes add no label.
        refuse_labels_for_pypi(plan_project(project, Selection()).jobs if existing else ())
    if ci:
        path, text = workflow(ci.value, project, release_to or ())
        files[path] = text
        if os.path.lexists(path) and not force:
            raise UsageError(f"{path} exists already", next_step="add --force to replace it")

    for path, text in files.items():
        write_whole(path, text.encode())
        print(f"Wrote {path}")
    if ci and not requirement():
        note("note: Set INSTALL in the workflow: it says where the runners get manyforge.")
    if left_behind:
        note("Not carried over from [tool.cibuildwheel]:")
    for line in left_behind:
        note(f"  {printable(line)}")
