"""Wheels that were built elsewhere, in a merge and in what follows it."""

from dataclasses import replace

import pytest

from manyforge.errors import UsageError
from manyforge.model.results import Provenance
from manyforge.plan.stored_job import stored_job
from manyforge.wheelhouse.merge import merge
from tests.checks.other_formats import ARM64, pe
from tests.helpers import make_job, manyforge
from tests.wheels.making import make_wheel

JOB = make_job("a", local_version="cu124")
PLAN = [stored_job(JOB)]


def windows(folder, version="1.0+cu124", **options):
    return make_wheel(
        folder, {"demo/k.dll": pe(**options)}, version=version, tag="py3-none-win_amd64"
    )


@pytest.fixture
def shard(store, tmp_path):
    wheel = make_wheel(tmp_path, version="1.0+cu124")
    result = store.result("a", {wheel.name: wheel.read_bytes()})
    made = Provenance(commit="c" * 40, source="s", files="f")
    store.run(tmp_path / "shard", replace(result, job=JOB, provenance=made))
    return tmp_path / "shard"


def merged(shards, out, *wheels, **options):
    return merge(shards, out, plan=PLAN, wheels=wheels, notify=print, **options)


def test_it_is_checked_marked_and_kept_by_a_later_merge(shard, out, tmp_path):
    wheel = windows(tmp_path)
    manifest = merged([shard], out, wheel)
    own, external = manifest.jobs
    assert (own.external, external.external, manifest.incomplete()) == (False, True, ())
    assert (external.platform, external.cuda) == ("win_amd64", "12.4")
    assert external.reports[0].not_checked and external.provenance == Provenance()
    (warning,) = manifest.warnings()
    assert "unknown source" in warning and "unknown source" in (out / "report.md").read_text()
    assert (out / wheel.name).read_bytes() == wheel.read_bytes()
    assert merged([out], tmp_path / "again").jobs == manifest.jobs


def test_an_error_rejects_it_unless_that_check_is_ignored(shard, out, tmp_path):
    wheel = windows(tmp_path, machine=ARM64)
    assert "failed its checks" in merged([shard], out, wheel).incomplete()[0]
    assert (out / "rejected" / wheel.name).exists() and not (out / wheel.name).exists()
    assert merged([shard], out, wheel, ignore=("platform-tag",)).incomplete() == ()


def test_another_version_or_two_files_of_one_name_do_not_pass(shard, out, tmp_path):
    (reason,) = merged([shard], out, windows(tmp_path, "0.9")).incomplete()
    assert "demo is there as 1.0 (job a) and 0.9" in reason
    with pytest.raises(UsageError, match="different bytes"):
        merged([shard], out, windows(tmp_path), windows(tmp_path / "b", is_dll=False))


def test_it_does_not_take_the_place_of_a_built_wheel(shard, out, tmp_path):
    (built,) = shard.glob("*.whl")
    namesake = make_wheel(tmp_path / "b", {"demo/more.py": b""}, version="1.0+cu124")
    assert merged([shard], out, namesake).incomplete()
    assert (out / built.name).read_bytes() == built.read_bytes()


@pytest.mark.slow
def test_one_index_holds_the_whole_release(shard, out, tmp_path):
    labelled, plain = windows(tmp_path), windows(tmp_path, "1.0")
    manyforge("merge", shard, labelled, plain, "--output", out)
    done = manyforge("publish", out, tmp_path / "index")
    assert "unknown source" in done.stderr
    assert (tmp_path / "index/cu124/demo" / labelled.name).exists()
    assert (tmp_path / "index/simple/demo" / plain.name).exists()
    flat = ("--layout", "flat", "--folder-template", "{cuda}")
    manyforge("publish", out, tmp_path / "flat", *flat)
    assert (tmp_path / "flat/any" / plain.name).exists()
