import heapq
import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.ci.shards import WAVES, estimate, split
from tests.ci.helpers import ARM, CUDAS, layered, once, plan_of, stage, versions
from tests.helpers import manyforge

FOUR_ARCHS = ("7.0", "8.0", "8.9", "9.0")
THOUSAND_JOBS = {
    "a torch matrix": lambda: plan_of(stage("torch", cudas=CUDAS, torches=versions(40))),
    "one Python": lambda: plan_of(once("torch", cudas=CUDAS, torches=versions(200))),
    "a core and its bindings": lambda: plan_of(
        once("common", cudas=CUDAS, gpu_archs=FOUR_ARCHS),
        stage("torch", cudas=CUDAS, torches=versions(40), needs="common", gpu_archs=FOUR_ARCHS),
    ),
    "unlike stages": lambda: plan_of(
        once("common", cudas=CUDAS),
        once("source", cudas=CUDAS, torches=versions(20), build="sdist"),
        stage("heavy", cudas=CUDAS, torches=versions(16), needs="common", gpu_archs=FOUR_ARCHS),
        stage("light", cudas=CUDAS, torches=versions(10), needs="common"),
        once("plain", cudas=CUDAS, torches=versions(50)),
    ),
}


def cell(job):
    return job.cell.sharing_group


def simulated_times(plan, seed, spread):
    """Each stage, cell and job is misjudged by up to `spread`, and the errors multiply."""
    chance, errors, times = random.Random(seed), {}, {}
    for job in plan.jobs:
        compiles = cell(job) not in errors
        times[job.id] = estimate([job]) if compiles else estimate([job, job]) - estimate([job])
        for key in (job.cell.stage, cell(job), (job.id,)):
            times[job.id] *= errors.setdefault(key, chance.uniform(1 - spread, 1 + spread))
    return times


def finish_time(shards, times, runners):
    """As a CI engine runs them: wave by wave, each shard on the first runner that is free."""
    now = 0.0
    for _, wave in itertools.groupby(shards, lambda shard: shard.wave):
        free = [now] * runners
        for shard in wave:
            heapq.heapreplace(free, free[0] + sum(times[id] for id in shard.only))
        now = max(free)
    return now


def lower_bound(plan, times, runners):
    chains = {}
    for job in plan.jobs:
        chains[job.id] = times[job.id] + max((chains[need] for need in job.needs), default=0)
    return max(sum(times.values()) / runners, *chains.values())


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "most"), [(0, 1.1), (0.1, 1.2), (0.25, 1.3)])
@pytest.mark.parametrize("shape", THOUSAND_JOBS)
def test_a_thousand_jobs_on_fifty_runners_end_near_the_lower_bound(shape, spread, most):
    plan = THOUSAND_JOBS[shape]()
    assert len(plan.jobs) >= 1000
    shards = split(plan, runners=50, limit=256)
    for seed in range(10):
        times = simulated_times(plan, seed, spread)
        assert finish_time(shards, times, 50) <= most * lower_bound(plan, times, 50)


def test_the_core_comes_first_and_its_bindings_stay_together():
    shards = split(layered(), runners=None, limit=256)
    assert [(shard.name, shard.wave, shard.skip, shard.needed) for shard in shards] == [
        ("common_cu124", 1, (), True),
        ("jax_cu124", 1, (), False),
        ("paddle_cu124", 2, ("common",), False),
    ]
    assert len(shards[-1].only) == 5


def test_a_long_job_that_nothing_needs_does_not_hold_up_a_wave():
    plan = plan_of(layered().jobs, stage("long", torches=["2.5"]))
    waves = {shard.name: shard.wave for shard in split(plan, runners=None, limit=256)}
    assert waves["long_pt2.5_cu124"] == 2


@st.composite
def plans(draw):
    cudas, stages, names = CUDAS[: draw(st.integers(1, 3))], [], [None]
    for number in range(draw(st.integers(0, 5))):
        stages.append(once(f"core{number}", cudas=cudas, needs=draw(st.sampled_from(names[-2:]))))
        names.append(f"core{number}")
    torches = versions(draw(st.integers(1, 6)))
    stages.append(stage("torch", cudas=cudas, torches=torches, needs=draw(st.sampled_from(names))))
    stages.append(once("arm", cudas=cudas[: draw(st.integers(0, 3))], platform=ARM))
    return plan_of(*stages)


@given(plans(), st.none() | st.integers(1, 9), st.integers(2 * WAVES, 30))
def test_each_job_runs_once_after_what_it_needs(plan, runners, limit):
    shards = split(plan, runners=runners, limit=limit)
    jobs = {job.id: job for job in plan.jobs}
    home = {id: shard for shard in shards for id in shard.only}
    assert Counter(id for shard in shards for id in shard.only) == Counter(list(jobs))
    assert len({shard.name for shard in shards}) == len(shards) <= limit
    waves = [shard.wave for shard in shards]
    assert waves == sorted(waves)
    assert waves[-1] <= WAVES
    assert len({(cell(job), home[job.id]) for job in plan.jobs}) == len(set(map(cell, plan.jobs)))
    for job in plan.jobs:
        shard = home[job.id]
        assert shard.arch == job.cell.platform.arch
        assert job.cell.stage not in shard.skip
        for need in job.needs:
            if home[need] != shard:
                assert home[need].wave < shard.wave
                assert home[need].needed
                assert jobs[need].cell.stage in shard.skip


@pytest.mark.slow
def test_no_runners_is_refused(tmp_path):
    done = manyforge("plan", "--format", "github", "--runners", "0", cwd=tmp_path, expect=2)
    assert "--runners" in done.stderr
