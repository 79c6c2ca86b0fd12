"""Runs into one folder whose jobs have equal ids, but another platform, CUDA or torch."""

from dataclasses import replace

import pytest

from manyforge.model.job import Plan
from manyforge.reports.manifest import read_manifest
from manyforge.wheelhouse.folder import Wheelhouse
from manyforge.wheelhouse.merge import merge
from tests.helpers import make_job, write_files
from tests.wheelhouse.helpers import files_in, jobs_in, listed_truly, plan_of

INTEL, ARM = "x86_64", "aarch64"


def name(id, arch):
    return f"{id}-1.0-py3-none-manylinux_2_28_{arch}.whl"


@pytest.fixture
def built(store):
    def result(id, arch, data=b"1", **job):
        job = make_job(id, platform=f"manylinux_2_28_{arch}", **job)
        return store.result(job, {name(id, arch): data} if data else None)

    return result


def needs_in(folder):
    return {id: job.needs for id, job in jobs_in(folder).items()}


@pytest.mark.parametrize(
    ("other", "cell"),
    [
        ({"platform": "manylinux_2_28_aarch64"}, "cu124_aarch64"),
        ({"cuda": "13.0"}, "cu130_x86_64"),
        ({"torch": "2.5.1"}, "pt2.5.1_cu124_x86_64"),
    ],
)
def test_both_wheels_stay_and_the_id_goes_to_the_latest_run(store, out, other, cell):
    store.run(out, store.result(make_job("a", **other), {"first.whl": b"1"}))
    write_files(out, {"logs/a.txt": "first log"})
    (result,) = store.run(out, store.result("a", {"second.whl": b"2"}))
    assert listed_truly(out) == set(files_in(out)) == {"first.whl", "second.whl"}
    files = {id: job.artifacts[0].file for id, job in jobs_in(out).items()}
    assert files == {f"a@{cell}": "first.whl", "a": "second.whl"}
    assert (out / f"logs/a@{cell}.txt").read_text() == "first log"
    assert result.warnings == (f"the wheelhouse also keeps an earlier run's wheels for {cell}",)
    assert read_manifest(out).incomplete() == ()


def test_a_rerun_of_the_first_cell_replaces_only_its_own_files(store, built, out):
    store.run(out, built("core", INTEL), built("top", INTEL, needs=("core",)))
    store.run(out, built("core", ARM))
    assert needs_in(out) == {"core@cu124_x86_64": (), "top": ("core@cu124_x86_64",), "core": ()}
    store.run(out, built("core", INTEL, b"2"))
    assert needs_in(out) == {"core": (), "top": ("core",), "core@cu124_aarch64": ()}
    assert files_in(out) == {
        name("core", INTEL): b"2",
        name("top", INTEL): b"1",
        name("core", ARM): b"1",
    }


def test_a_skipped_stage_is_lent_from_its_own_cell(store, built, out):
    core, top = built("core", INTEL), built("top", INTEL, needs=("core",))
    store.run(out, core)
    write_files(out, {"logs/core.txt": INTEL})
    store.run(out, built("core", ARM))
    write_files(out, {"logs/core.txt": ARM})
    house = Wheelhouse(out)
    assert house.artifacts_of(core.job) == ((core.artifacts[0], out / name("core", INTEL)),)
    house.begin(Plan(jobs=(top.job,), borrowed=(core.job,)))
    house.record(top, store)
    house.finish()
    assert needs_in(out)["top"] == ("core",)
    assert jobs_in(out)["core"].artifacts == core.artifacts
    logs = {path.stem: path.read_text() for path in (out / "logs").iterdir()}
    assert logs == {"core": INTEL, "core@cu124_aarch64": ARM}


def test_one_file_name_goes_to_the_latest_run_with_a_warning(store, built, out):
    store.run(out, built("core", INTEL), built("top", INTEL, needs=("core",)))
    (result,) = store.run(out, built("core", INTEL, b"2", cuda="13.0"))
    assert files_in(out)[name("core", INTEL)] == b"2"
    assert needs_in(out) == {"top": ("core",), "core": ()}
    (warning,) = result.warnings
    assert warning.endswith("replaces that of the earlier job core@cu124_x86_64")


def test_a_failure_in_the_earlier_cell_is_not_hidden(store, built, out):
    store.run(out, built("a", INTEL), built("b", INTEL, None))
    store.run(out, built("a", ARM), built("b", ARM))
    assert read_manifest(out).incomplete() == ("job b@cu124_x86_64 failed",)


@pytest.mark.parametrize("fate", ["rejected", "deleted"])
def test_a_cell_that_has_no_wheel_is_forgotten(store, built, out, fate):
    first = built("a", INTEL)
    if fate == "rejected":
        first = replace(first, status="failed", artifacts=(), rejected=first.artifacts)
    store.run(out, first)
    write_files(out, {"logs/a.txt": ""})
    (out / name("a", INTEL)).unlink(missing_ok=True)
    (result,) = store.run(out, built("a", ARM))
    assert (list(jobs_in(out)), list(files_in(out))) == (["a"], [name("a", ARM)])
    assert not result.warnings and not list(out.glob("logs/*@*"))


def test_an_sdist_is_replaced_as_it_serves_every_cell(store, out):
    for cuda, file in (("12.4", "a-1.tar.gz"), ("13.0", "a-2.tar.gz")):
        store.run(out, store.result(make_job("a", build="sdist", cuda=cuda), {file: b"1"}))
    assert (list(jobs_in(out)), list(files_in(out))) == (["a"], ["a-2.tar.gz"])


def test_runs_for_two_cells_at_once_keep_their_wheels_and_needs_apart(store, built, out):
    runs = {
        Wheelhouse(out): [built("core", arch), built("top", arch, needs=("core",))]
        for arch in (INTEL, ARM)
    }
    for house, results in runs.items():
        house.begin(plan_of(*results))
    for turn in range(2):
        for house, results in runs.items():
            assert read_manifest(out).incomplete()
            house.record(results[turn], store)
    assert [house.finish().incomplete() for house in runs] == [(), ()]
    assert listed_truly(out) == {name(id, arch) for id in ("core", "top") for arch in (INTEL, ARM)}
    assert needs_in(out)["top@cu124_x86_64"] == ("core@cu124_x86_64",)
    assert needs_in(out)["top"] == ("core",)


def test_a_wheelhouse_of_two_cells_merges_whole(store, built, out, tmp_path):
    shard = tmp_path / "shard"
    store.run(shard, built("a", INTEL), built("b", INTEL, None))
    write_files(shard, {"logs/a.txt": INTEL})
    store.run(shard, built("a", ARM), built("b", ARM))
    for _ in range(2):
        merge([shard], out, notify=print)
        assert jobs_in(out) == jobs_in(shard)
        assert files_in(out) == files_in(shard)
    assert (out / "logs/a@cu124_x86_64.txt").read_text() == INTEL
