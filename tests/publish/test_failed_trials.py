"""A failed trial stays with the bytes until the same trial passes."""

from dataclasses import replace

import pytest

from manyforge.engines.this_machine import own_python
from manyforge.errors import ForgeError
from manyforge.model.results import Trial
from manyforge.reports.manifest import read_manifest
from manyforge.wheelhouse.folder import Wheelhouse
from manyforge.wheelhouse.merge import merge
from tests.helpers import make_job, manyforge
from tests.publish.helpers import wheel

NAME, DATA = wheel()
LOADED = Trial(file=NAME, python="3.11", status="passed", test="")
PASSED = replace(LOADED, test="abc", ran=("test",), on_gpu=True, test_with=("numpy<2",))
FAILED = replace(PASSED, status="failed", reason="the test failed: 41")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(house, out):
    def run(*trials, data=DATA, job="a", folder=out):
        if any(trial.status == "failed" for trial in trials):
            result = house.store.result(job, rejected={NAME: data}, trials=trials)
        else:
            result = house.store.result(job, {NAME: data}, trials=trials)
        house.store.run(folder, result)

    return run


@pytest.fixture
def validate(house, out):
    return lambda *trials: Wheelhouse(out).add_trials({house.store.artifact(NAME, DATA): trials})


def stands(folder):
    return any("[failed-trial]" in reason for reason in read_manifest(folder).incomplete())


def test_no_rerun_erases_it_and_nothing_is_published(run, validate, out, folder):
    run(LOADED)
    validate(FAILED)
    run(PASSED)  # perhaps from the cache
    run(LOADED, data=wheel(filler=b"mended")[1])
    assert not stands(out)
    run(LOADED, job="renamed")
    for flags in ({}, {"partial": True}):
        with pytest.raises(ForgeError, match="with numpy<2 on a GPU: the test failed: 41"):
            folder.publish(out, **flags)
    assert not folder.path.exists()
    assert "Incomplete" in (out / "report.md").read_text()
    assert "the test failed: 41" in (out / "report.html").read_text()
    validate(PASSED)
    assert len(folder.publish(out).uploaded) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"python": "3.12"},
        {"on_gpu": False},
        {"test": "other"},
        {"test": ""},
        {"test_with": ("numpy>2",)},
        {"status": "not run"},
    ],
)
def test_another_trial_does_not_answer_it(run, validate, out, change):
    run(LOADED)
    validate(FAILED)
    validate(replace(PASSED, **change))
    assert stands(out)


def test_a_wheel_that_did_not_load_beside_a_gpu_must_load_beside_one(run, validate, out):
    run(LOADED)
    validate(replace(LOADED, status="failed", versions={"gpu": "H100"}))
    validate(LOADED)
    assert stands(out)
    validate(PASSED)
    assert not stands(out)


def test_a_pass_beside_a_failure_does_not_hide_it_and_repeats_do_not_pile_up(run, validate, out):
    run(LOADED)
    validate(FAILED, PASSED)
    validate(replace(FAILED, reason="again"), PASSED)
    assert [old.trial.reason for old in read_manifest(out).failed_trials] == ["again"]


def test_a_runs_failure_outlives_runs_that_try_less_but_not_a_mended_test(run, out):
    run(FAILED)
    for less in ((), (LOADED,)):  # --no-validate, --gpu off
        run(*less)
        assert stands(out)
    run(replace(PASSED, test="mended"))
    assert not stands(out)


@pytest.mark.parametrize("order", [1, -1])
def test_a_merge_keeps_what_any_copy_knows(run, out, tmp_path, order):
    run(FAILED)
    run(LOADED)
    run(PASSED, folder=tmp_path / "other")
    merge([out, tmp_path / "other"][::order], tmp_path / "merged", notify=print)
    assert stands(tmp_path / "merged")


def test_a_partial_release_leaves_out_the_file_and_what_needs_it(house, out, validate, folder):
    result, other = house.store.result, wheel("other")
    needing = result(make_job("b", needs=("a",)), dict([wheel("binding")]))
    house.store.run(out, result("a", {NAME: DATA}), needing, result("c", dict([other])))
    validate(FAILED)
    assert [entry.file for entry in folder.publish(out, partial=True).uploaded] == [other[0]]


def test_it_can_be_ignored_or_forgotten(run, validate, out):
    run(LOADED)
    validate(FAILED)
    run(LOADED, job=make_job("a", ignore_checks=("failed-trial",)))
    assert not stands(out)
    run(LOADED)
    validate(FAILED)
    assert len(Wheelhouse(out).forget_failures([NAME])) == 1
    assert not stands(out)


@pytest.mark.slow
def test_the_commands_keep_it_say_it_and_clear_it(house, out, tmp_path):
    job = make_job("a", cuda="cpu", python=own_python(), ignore_checks=("record",))
    house.store.run(out, house.store.result(job, dict([wheel()])))
    test = ("--engine", "local", "--test", f"test -e {tmp_path}/mended")
    manyforge("validate", out, *test, expect=1)
    assert "[failed-trial]" in manyforge("validate", out, "--engine", "local").stderr
    refused = manyforge("publish", out, tmp_path / "dist", "--for-pypi", expect=1)
    assert "--forget-failures" in refused.stderr
    (tmp_path / "mended").touch()
    assert "[failed-trial]" not in manyforge("validate", out, *test).stderr
    manyforge("validate", out, "--engine", "local", "--test", "mistyped", expect=1)
    assert "forgotten" in manyforge("validate", out, *test, "--forget-failures").stderr
    assert not stands(out)
