import json
import shutil
from dataclasses import replace

import pytest

from manyforge.errors import UsageError
from manyforge.plan.stored_job import stored_job
from manyforge.reports.manifest import read_manifest
from manyforge.wheelhouse.merge import merge, read_plan
from tests.helpers import make_job, manyforge, write_files
from tests.wheelhouse.helpers import files_in, jobs_in, listed_truly, wheel

CORE, A, B = wheel("py3"), wheel("cp310"), wheel("cp311")
PLAN = [stored_job(make_job(id)) for id in ("core", "a", "b")]


@pytest.fixture
def shards(store, tmp_path):
    core = store.result("core", {CORE: b"core"})
    store.run(tmp_path / "1", core, store.result("a", {A: b"a"}, warnings=("mind this",)))
    store.run(tmp_path / "2", replace(core, status="cached"), store.result("b", {B: b"b"}))
    write_files(tmp_path, {"1/logs/a.txt": "log of a", "2/stranger.whl": "x"})
    return [tmp_path / "1", tmp_path / "2"]


def merged(shards, out, **options):
    return merge(shards, out, notify=print, **{"plan": PLAN, **options})


@pytest.mark.parametrize("plan", [PLAN, None])
def test_shards_become_one_wheelhouse(shards, out, plan):
    assert merged(shards, out, plan=plan).incomplete() == ()
    assert files_in(out) == {CORE: b"core", A: b"a", B: b"b"}
    assert listed_truly(out) == {CORE, A, B}
    assert jobs_in(out)["a"] == jobs_in(shards[0])["a"]
    assert (out / "logs/a.txt").read_text() == "log of a"
    assert "mind this" in (out / "report.md").read_text()


def test_a_missing_shard_is_not_covered_by_an_earlier_merge(shards, out, capsys):
    merged(shards, out)
    manifest = merged([shards[0], shards[1].with_name("lost")], out)
    assert manifest.incomplete() == ("job b did not finish: no shard has it",)
    assert jobs_in(out)["b"].artifacts == ()
    assert "lost is missing" in capsys.readouterr().out


def test_without_a_plan_a_shard_with_no_manifest_is_refused(shards, out):
    with pytest.raises(UsageError, match="lost is not a wheelhouse"):
        merged([*shards, out.with_name("lost")], out, plan=None)
    assert not out.exists()


@pytest.mark.parametrize(
    ("files", "status", "reason"),
    [
        ({CORE: b"other"}, "built", "both built it"),
        (None, "failed", "job core failed"),
        (None, "cancelled", None),
    ],
)
def test_a_job_that_two_shards_disagree_on(store, shards, out, files, status, reason):
    store.run(shards[1], store.result("core", files, status=status))
    for order in (shards, shards[::-1]):
        reasons = merged(order, out).incomplete()
        assert [reason in said for said in reasons] == ([True] if reason else [])
        assert (CORE in files_in(out)) == (reason is None)


def test_one_name_with_different_bytes_from_two_shards_fails(store, shards, out):
    store.run(shards[1], store.result("b", {A: b"not a"}))
    (reason,) = merged(shards, out).incomplete()
    assert "jobs a and b" in reason
    assert (out / A).read_bytes() == b"a"


def test_a_wheel_damaged_on_its_way_fails_its_job(shards, out):
    (shards[1] / B).write_bytes(b"x")
    (reason,) = merged(shards, out).incomplete()
    assert f"{B} is missing or damaged" in reason
    assert listed_truly(out) == set(files_in(out)) == {CORE, A}


def test_old_files_of_a_killed_shard_are_not_taken(store, shards, out):
    store.run(shards[1], store.result("b", status="cancelled"))
    assert merged(shards, out).incomplete() == ("job b did not finish",)
    assert B not in files_in(out)


@pytest.mark.parametrize("options", [{"plan": PLAN[:2]}, {"only": ["c*", "a"]}])
def test_jobs_that_are_not_asked_for_are_left_out(shards, out, options):
    assert merged(shards, out, **options).incomplete() == ()
    assert set(files_in(out)) == {CORE, A}


def test_mistakes_are_refused_before_anything_is_written(store, shards, out):
    with pytest.raises(UsageError, match="also one of the shards"):
        merged(shards, shards[0])
    with pytest.raises(UsageError, match="'z' matches no job"):
        merged(shards, out, only=["z"])
    store.run(shards[1], store.result(make_job("a", cuda="13.0")))
    with pytest.raises(UsageError, match=r"CUDA 12\.4.*CUDA 13\.0"):
        merged(shards, out, plan=None)
    assert not out.exists()


@pytest.mark.parametrize("text", [None, "", '{"include": []}', '{"format": 1, "jobs": []}'])
def test_a_file_that_is_no_plan_is_refused(tmp_path, text):
    if text is not None:
        (tmp_path / "plan.json").write_text(text)
    with pytest.raises(UsageError) as caught:
        read_plan(tmp_path / "plan.json")
    assert "plan --format json" in caught.value.next_step


@pytest.mark.slow
def test_a_missing_shard_fails_the_command_and_is_not_published(shards, out, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"format": 1, "jobs": list(map(vars, PLAN))}))
    options = ["--plan", plan, "--output", out]
    done = manyforge("merge", *shards, *options, env={"MANYFORGE_ONLY": "a"})
    assert done.stdout.splitlines() == [str(out / name) for name in (CORE, A, B)]
    manyforge("merge", shards[0], *options, "--partial")
    assert "job b did not finish" in manyforge("merge", shards[0], *options, expect=1).stderr
    assert read_manifest(out).incomplete()
    refused = manyforge("publish", out, tmp_path / "index", expect=None)
    assert refused.returncode != 0
    assert "job b did not finish" in refused.stderr
    assert not list(tmp_path.glob("index/**/*.whl"))


@pytest.mark.slow
def test_files_can_travel_through_the_cache_and_are_verified_on_arrival(store, tmp_path):
    store.run(tmp_path / "built", store.result("a", {wheel(): b"whole"}))
    cache, shard, out = (tmp_path / name for name in ("cache", "shard", "out"))
    manyforge("merge", tmp_path / "built", "--to-cache", cache, "--output", shard)
    assert files_in(shard) == {}
    manyforge(
        "merge", shutil.copytree(shard, tmp_path / "copy"), "--from-cache", cache, "--output", out
    )
    assert files_in(out) == {wheel(): b"whole"}
    next((cache / "blobs").iterdir()).write_bytes(b"other")
    done = manyforge("merge", shard, "--from-cache", cache, "--output", out, expect=1)
    assert "is missing or damaged" in done.stderr
