"""Objects and their costs at `--cache-url`, with many writers and a cache that fails."""

import secrets
from contextlib import closing
from pathlib import Path

import pytest

from manyforge.model.results import CompileProgress, JobOutcome
from manyforge.reports.report import how_far, slices_advice
from manyforge.run.job_cache import JobCache
from manyforge.run.objects import Objects
from manyforge.run.store import Store
from manyforge.storage.open import open_storage
from tests.run.projects import wait_until


class Run:
    def __init__(self, shared, source="a", project="demo"):
        self.store, self.notices = Store(), []
        notify = self.notices.append
        cache = JobCache(self.store, shared=shared, read_only=False, notify=notify)
        self.objects = Objects(
            self.store,
            cache,
            shared,
            run_id=secrets.token_hex(8),
            project=Path(project),
            source=source,
            notify=notify,
        )
        self.group = self.objects.group("key", with_objects=True)

    def compile(self, name, seconds=1.0):
        (scratch := self.store.scratch()).write_text(name)
        self.objects.add_unit(self.group, name, (seconds, 100))
        self.objects.add_object(self.group, self.store.add(scratch, name))
        return self

    def end(self, *, is_whole=False):
        self.objects.build_ended(self.group, is_whole=is_whole)
        with closing(self.store):
            return self.objects.close()


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def shared(request, tmp_path):
    is_folder = request.param == "folder"
    return open_storage(str(tmp_path) if is_folder else request.getfixturevalue("bucket").url)


def found_by(run):
    run.end()
    return sorted(run.group.objects)


def test_writers_side_by_side_lose_nothing(shared):
    runs = [Run(shared) for _ in range(3)]
    for number, run in enumerate(runs):
        run.compile(f"{number}a").compile(f"{number}b")
    assert all(run.end() for run in runs)
    assert found_by(Run(shared)) == ["0a", "0b", "1a", "1b", "2a", "2b"]


def test_a_run_fetches_no_further_back_than_the_last_finished_build(shared):
    for source, is_whole in (("old", True), ("finished", True), ("stopped", False)):
        Run(shared, source).compile(source).end(is_whole=is_whole)
    assert found_by(Run(shared, "new")) == ["finished", "stopped"]


def test_a_machine_keeps_the_times_of_each_project_apart():
    Run(None, project="first").compile("a.cu", seconds=5).end(is_whole=True)
    same, other = Run(None, project="first"), Run(None, project="second")
    assert (same.group.costs, other.group.costs) == ({"a.cu": (5, 100)}, {})
    assert (same.end(), other.end()) == (True, True)


def test_later_slices_deal_by_the_times_that_the_first_one_saw(shared):
    Run(shared, "old").compile("a", 5).end(is_whole=True)
    first = Run(shared)
    agreed = first.objects.agreed_costs(first.group, 2)
    first.compile("a", 9).compile("b").end()
    second = Run(shared)
    assert second.objects.agreed_costs(second.group, 2) == agreed == {"a": (5, 100)}
    second.end()


@pytest.mark.parametrize("part", ["blobs/*", "key/journals/*"])
def test_damage_counts_as_absence(tmp_path, part):
    shared = open_storage(str(tmp_path))
    Run(shared).compile("a").end()
    (damaged,) = tmp_path.glob(f"objects-1/{part}")
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    assert found_by(Run(shared)) == []


@pytest.mark.parametrize("comes_back", [True, False])
def test_objects_wait_for_a_cache_that_is_down(tmp_path, comes_back):
    run = Run(shared := open_storage(str(tmp_path)))
    (obstacle := tmp_path / "objects-1").touch()
    run.compile("a")
    wait_until(lambda: run.notices, seconds=30)
    if comes_back:
        obstacle.unlink()
    assert run.end() == comes_back and len(run.notices) == 1
    assert found_by(Run(shared)) == ["a"] * comes_back


def test_a_long_job_is_told_how_many_slices_bring_it_under_an_hour():
    progress = CompileProgress(
        done=9, known=97, seconds_left=600, seconds_in_all=20_000, peak_memory=5 * 10**9
    )
    assert how_far(progress) == "9 of 97 compiles, about 10 min 0 s left, peak memory 5.0 GB"
    long = JobOutcome(status="built", seconds=20_200, steps={"build": 20_000}, progress=progress)
    assert "`slices = 8`" in slices_advice(long, "job")
    assert "`slices = 8`" in slices_advice(JobOutcome(status="cancelled", progress=progress), "job")
    assert not slices_advice(JobOutcome(status="built", seconds=60, progress=progress), "job")
