import os
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import pytest

from manyforge.files import digest_of
from manyforge.in_container.caches import Pruning
from manyforge.model.image import Image
from manyforge.model.job import Tests as Trying
from manyforge.model.results import Artifact
from manyforge.run import prune
from manyforge.run.job_cache import JobCache, build_inputs, rebuild_reason
from manyforge.run.store import Store
from manyforge.storage.open import open_storage
from tests.helpers import make_job

IMAGE = Image(name="image", id="sha256:1", tool_python="python", pythons={})
USUAL = {"source": "s", "epoch": 1, "image": IMAGE, "needed": (), "passed_env": {}}
WHEEL = Artifact(file="core.whl", sha256="1", size=1)


def cache_for(store, shared=None, notices=None):
    storage = open_storage(str(shared)) if shared else None
    return JobCache(store, shared=storage, read_only=False, notify=(notices or []).append)


def remember(shared=None):
    with closing(Store()) as store:
        (scratch := store.scratch()).write_bytes(b"wheel")
        artifact = store.add(scratch, "a.whl")
        cache_for(store, shared).put("key", artifact, [artifact])
    return artifact


def recalled(shared=None):
    with closing(Store()) as store:
        artifact = cache_for(store, shared).get("key", Artifact, lambda entry: [entry])
        return artifact and store.path(artifact).read_bytes()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"source": "t"}, "the source"),
        ({"epoch": 2}, "the source"),
        ({"image": replace(IMAGE, id="sha256:2")}, "the image"),
        ({"needed": (WHEEL,)}, "a needed wheel"),
        ({"passed_env": {"A": "b"}}, "a passed variable"),
    ],
)
def test_each_input_is_part_of_the_key(change, reason):
    before = build_inputs(make_job().build, **USUAL)
    assert (
        rebuild_reason(before, build_inputs(make_job().build, **USUAL | change))
        == f"changed: {reason}"
    )


def changes_of(part):
    """The part with each of its fields changed in turn, also those of the parts in it."""
    for field in fields(part):
        value = getattr(part, field.name)
        for changed in changes_of(value) if is_dataclass(value) else ["other"]:
            yield replace(part, **{field.name: changed})


def test_all_that_a_build_is_given_is_part_of_its_key():
    spec = make_job().build
    keys = [digest_of(build_inputs(changed, **USUAL)) for changed in (spec, *changes_of(spec))]
    assert len(set(keys)) == len(keys) > 30


def test_what_only_judges_the_result_is_no_part_of_that_key():
    judging = {"tests": Trying(command="a"), "max_size": 1, "ignore_checks": ("size",)}
    others = {"needs": ("core",), "pythons": ("3.9",), "timeout": 1, "frameworks": ("jax",)}
    assert make_job("wheel_other", **judging, **others).build == make_job().build


@pytest.mark.parametrize("part", ["jobs-1", "blobs"])
def test_damage_counts_as_absence_and_the_shared_cache_fills_the_gap(part, tmp_path):
    remember(shared=tmp_path)
    assert recalled() == b"wheel"
    for place in (Path(os.environ["MANYFORGE_CACHE_DIR"]), tmp_path):
        assert recalled(tmp_path) == b"wheel"
        for root in {Path(os.environ["MANYFORGE_CACHE_DIR"]), place}:
            (file,) = (root / part).iterdir()
            file.write_bytes(file.read_bytes().replace(b"w", b"v"))
        assert recalled() is None
    assert recalled(tmp_path) is None


def test_a_shared_cache_that_fails_is_left_with_a_notice(tmp_path):
    (tmp_path / "jobs-1").write_text("not a folder")
    notices = ["start"]
    with closing(Store()) as store:
        cache = cache_for(store, tmp_path, notices)
        cache.put("key", WHEEL)
        assert cache.get("key", Artifact) == WHEEL
    assert "going on without the cache" in notices[-1]


def test_pruning_cannot_take_a_file_from_a_run_that_uses_it():
    artifact = remember()
    with closing(Store()) as store:
        assert store.recall(artifact)
        assert prune.job_cache(Pruning(older_than=3600)).usage.freed == 0
        assert prune.job_cache(Pruning(max_size=0)).usage.size == 0
        assert store.path(artifact).read_bytes() == b"wheel"
    assert recalled() is None


def test_a_dead_runs_files_are_removed_and_a_living_runs_stay():
    with closing(Store()) as living:
        (kept := living.scratch()).touch()
        (dead := kept.parent.with_name("dead")).mkdir()
        Store().close()
        assert kept.exists() and not dead.exists()


@pytest.mark.slow
def test_a_bucket_carries_a_result_to_an_empty_machine(bucket, monkeypatch, tmp_path):
    remember(shared=bucket.url)
    monkeypatch.setenv("MANYFORGE_CACHE_DIR", str(tmp_path / "empty"))
    assert recalled() is None
    assert recalled(bucket.url) == b"wheel"
