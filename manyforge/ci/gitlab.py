"""A plan as a child pipeline for GitLab CI: a stage for each wave, then one to merge."""

import shlex
from collections.abc import Sequence

from manyforge.ci.rendering import installing, quoted, render
from manyforge.ci.shards import Shard, split, without_only
from manyforge.model.job import Plan

# What GitLab allows a `parallel:matrix`, and well within the size it allows a pipeline.
SHARD_LIMIT = 200


def child_pipeline(plan: Plan, *, runners: int | None, arguments: Sequence[str]) -> str:
    shards = split(plan, runners=runners, limit=SHARD_LIMIT)
    waves = sorted({shard.wave for shard in shards})
    return render(
        "gitlab-child.yml",
        **installing(),
        waves=", ".join(f"wave-{wave}" for wave in waves),
        plan_arguments=quoted(shlex.join(arguments)),
        arguments=quoted(shlex.join(without_only(arguments))),
        build=render("shard.sh"),
        collect=render("collect.sh"),
        shards="\n".join(map(_job, shards)),
    )


def _job(shard: Shard) -> str:
    return render(
        "gitlab-shard.yml",
        title=quoted(f"build {shard.name}"),
        wave=str(shard.wave),
        arch=shard.arch.upper(),
        name=quoted(shard.name),
        only=quoted(",".join(shard.only)),
        skip=quoted(",".join(shard.skip)),
    )
