"""A plan as a child pipeline for GitLab CI: a stage for each wave, then one to merge."""

import shlex
from collections.abc import Sequence

from manyforge.ci.rendering import render
from manyforge.ci.shards import split, without_only
from manyforge.model.job import Plan

# What GitLab allows a `parallel:matrix`, and well within the size it allows a pipeline.
SHARD_LIMIT = 200


def child_pipeline(plan: Plan, *, runners: int | None, arguments: Sequence[str]) -> str:
    shards = split(plan, runners=runners, limit=SHARD_LIMIT)
    return render(
        "gitlab-child.yml",
        shards=shards,
        waves=sorted({shard.wave for shard in shards}),
        plan_arguments=shlex.join(arguments),
        arguments=shlex.join(without_only(arguments)),
    )
