"""What a run does when a build goes wrong."""

import pytest

from tests.helpers import manyforge
from tests.run.projects import (
    NATIVE,
    PURE,
    files_in,
    jobs_of,
    log_of,
    project,
    run,
    statuses,
    under,
)

pytestmark = pytest.mark.docker

IN_TREE_BACKEND = """
    [build-system]
    requires = []
    build-backend = "backend"
    backend-path = ["."]
"""

SETTINGS = """
    [stage.broken]
    path = "broken"
    [stage.dependent]
    path = "good"
    local-version = "dependent"
    needs = ["broken"]
    [stage.good]
    path = "good"
    [stage.piped]
    path = "good"
    local-version = "piped"
    before-build = "false | tee out"
    [stage.chained]
    path = "good"
    local-version = "chained"
    before-build = ["false && echo skipped", "echo REACHED"]
    [stage.hollow]
    path = "hollow"
    [stage.slow]
    path = "good"
    local-version = "slow"
    before-build = "sleep 600"
    timeout = "20s"
    [stage.impostor]
    path = "good"
    local-version = "impostor"
    before-build = '''
    printf '#!/bin/sh\\necho release 11.0, V11.0.1' > "$VIRTUAL_ENV/bin/nvcc"
    chmod +x "$VIRTUAL_ENV/bin/nvcc"
    '''
    [stage.killed]
    path = "killed"
    [stage.untested]
    path = "untested"
    test = "echo 'AssertionError: wrong sum'; false"
    [stage.above]
    path = "above"
    needs = ["untested"]
    [stage.headerless]
    path = "headerless"
    build = "sdist"
    test-sdist = true
    [stage.whole]
    path = "whole"
    build = "sdist"
    test-sdist = true
    [stage.heavy]
    path = "heavy"
    max-size = "100B"
"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, usual_image):
    """One run in which each stage fails in its own way."""
    noise = "".join(f'#warning "noise {number}"\n' for number in range(60))
    files = {
        **under("good", PURE),
        **under("untested", PURE, plain="untested"),
        **under("above", PURE, plain="above"),
        **under("heavy", PURE, plain="heavy"),
        **under("whole", PURE, plain="whole"),
        **under("headerless", NATIVE),
        **under("broken", NATIVE),
        "broken/answer.h": "#define ANSWER first_mistake\n",
        "broken/tiny.c": NATIVE["tiny.c"] + noise,
        "hollow/pyproject.toml": IN_TREE_BACKEND,
        "hollow/backend.py": "def build_wheel(*_, **__): return 'hollow-1-py3-none-any.whl'\n",
        "killed/pyproject.toml": IN_TREE_BACKEND,
        "killed/backend.py": """
            import os, subprocess
            def build_wheel(*_, **__):
                print("with MAX_JOBS", os.environ["MAX_JOBS"])
                wrapper = "-wrapper", "sh,-c,kill -9 $$"
                subprocess.run(["gcc", *wrapper, "-c", "-xc", "/dev/null"], check=True)
        """,
        "setup.py": "",
    }
    folder = project(tmp_path_factory.mktemp("mixed"), files, SETTINGS)
    done = run(folder, expect=1)
    jobs = {name.removesuffix("_cp311"): job for name, job in jobs_of(folder).items()}
    return folder, done.stderr, jobs


def test_the_first_compiler_error_is_shown_with_the_path_of_the_log(mixed):
    _, stderr, jobs = mixed
    assert "first_mistake" in jobs["broken"]["failure"]["excerpt"]
    assert "first_mistake" in stderr and "wheelhouse/logs/broken_cp311.txt" in stderr


def test_a_failure_blocks_only_the_jobs_that_need_it(mixed):
    folder, _, jobs = mixed
    assert (jobs["dependent"]["status"], jobs["good"]["status"]) == ("blocked", "built")
    assert "broken_cp311" in jobs["dependent"]["failure"]["cause"]
    assert set(files_in(folder / "wheelhouse")) == {
        "plain-1.0-py3-none-any.whl",
        "whole-1.0.tar.gz",
    }


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("piped", "`before-build` failed"),
        ("chained", "`before-build` failed"),
        ("hollow", "wrote no wheel"),
        ("slow", "limit of 20 s"),
        ("impostor", "is CUDA 11.0, but the job is for CUDA 12.4"),
        ("headerless", "from the sdist alone"),
        ("heavy", "failed its checks"),
    ],
)
def test_the_cause_is_named(mixed, stage, words):
    job = mixed[2][stage]
    assert job["status"] == "failed"
    assert words in job["failure"]["cause"]
    assert job["failure"]["next_step"]


def test_a_compiler_killed_for_memory_is_tried_once_more_with_fewer(mixed):
    folder, _, jobs = mixed
    tries = [line for line in log_of(folder, "killed_cp311").split("\n") if "with MAX_JOBS" in line]
    first, second = (int(line.split()[-1]) for line in tries)
    assert second < first
    assert "memory" in jobs["killed"]["failure"]["cause"]
    assert "--jobs" in jobs["killed"]["failure"]["next_step"]


def test_a_wheel_that_fails_validation_is_rejected_with_those_built_on_it(mixed):
    folder, _, jobs = mixed
    assert (jobs["untested"]["status"], jobs["above"]["status"]) == ("failed", "blocked")
    assert "wrong sum" in jobs["untested"]["failure"]["excerpt"]
    assert "untested-1.0-py3-none-any.whl" in files_in(folder / "wheelhouse/rejected")
    assert not jobs["above"]["artifacts"]


def test_a_wheel_from_the_sdist_alone_is_tried_and_not_shipped(mixed):
    whole = mixed[2]["whole"]
    assert [trial["status"] for trial in whole["trials"]] == ["passed"]
    assert [file["file"] for file in whole["artifacts"]] == ["whole-1.0.tar.gz"]


def test_a_wheelhouse_with_failures_is_not_published(mixed, tmp_path):
    done = manyforge("publish", mixed[0] / "wheelhouse", tmp_path / "index", expect=None)
    assert done.returncode and "--partial" in done.stderr


def test_fail_fast_cancels_the_other_jobs(tmp_path, usual_image):
    settings = (
        '[stage.a]\nbefore-build = "false"\n[stage.b]\npath = "b"\nbefore-build = "sleep 600"'
    )
    folder = project(tmp_path, PURE | under("b", PURE, plain="other"), settings)
    done = run(folder, "--fail-fast", "--jobs", "2", expect=1)
    assert statuses(folder) == {"a_cp311": "failed", "b_cp311": "cancelled"}
    assert "[b_cp311] cancelled - --fail-fast stopped the run when a_cp311 failed" in done.stderr
    assert "(0.0 s)" not in done.stderr
