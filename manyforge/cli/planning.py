"""The plan and the source tree that it is for: the first step of every command that builds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from manyforge.cli.output import note
from manyforge.plan.job import Plan, Selection


@contextmanager
def planned(
    project: Path, selection: Selection, *, ref: str | None, config: Path | None
) -> Iterator[tuple[Plan, Path]]:
    from manyforge.plan.project import plan_settings
    from manyforge.settings.file import read_settings
    from manyforge.source.ref import source_tree

    # First, so that a slip in the settings is reported before a ref is checked out.
    settings, remarks = read_settings(project, config)
    with source_tree(project, ref) as tree:
        plan = plan_settings(settings, selection, tree, remarks)
        for notice in plan.notices:
            note(f"note: {notice}")
        yield plan, tree
