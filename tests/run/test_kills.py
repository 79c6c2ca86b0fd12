"""`kill -9` of a whole run, at each of its steps in turn."""

import json
import signal

import pytest

from manyforge.reports.manifest import read_manifest
from tests.helpers import write_files
from tests.run.projects import PURE, containers_of, member, project, run, start, under
from tests.wheelhouse.helpers import files_in, listed_truly

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]

SETTINGS = """
    [stage.core]
    before-build = "true"
    [stage.top]
    path = "top"
    needs = ["core"]
"""
STEPS = ("image", "source", "start", "environment", "before-build", "build", "repair", "collect")
POINTS = [
    ("top_cp311", "validate"),
    *(("core_cp311", step) for step in ("finished", "validate", "check", *reversed(STEPS))),
]
THEIRS = {"theirs-1.0-py3-none-any.whl": b"theirs", "notes.txt": b"notes"}


def kill_at(folder, job, step):
    process = start(folder, "--log-format", "json")
    for line in process.stdout:
        event = json.loads(line)
        if (event.get("job"), event.get("step", event["event"])) == (job, step):
            break
    else:
        pytest.fail(f"the run never came to {step} of {job}")
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    return process.pid


def edit(folder, mark):
    write_files(folder, dict.fromkeys(("plain/__init__.py", "top/other/__init__.py"), f"# {mark}"))


def marks_of_what_passed(wheelhouse):
    files = (item.file for job in read_manifest(wheelhouse).jobs for item in job.artifacts)
    return [member(wheelhouse / file, "__init__.py").decode().removeprefix("# ") for file in files]


@pytest.mark.exhaustive
def test_killed_at_any_step_a_run_leaves_the_truth_and_the_next_one_ends_the_work(
    tmp_path, docker_client
):
    folder = project(tmp_path, PURE | under("top", PURE, plain="other"), SETTINGS)
    wheelhouse = write_files(folder / "wheelhouse", THEIRS)
    run(folder, "--no-validate")
    dead = []
    for job, step in POINTS:
        edit(folder, mark := f"{step} of {job}")
        dead.append(kill_at(folder, job, step))
        moving = {item.file for item in read_manifest(wheelhouse).moving}
        assert set(files_in(wheelhouse)) - listed_truly(wheelhouse) <= {*THEIRS, *moving}, mark
        marks = marks_of_what_passed(wheelhouse)
        assert set(marks) <= {mark}, "an old wheel passes for a new one"
        assert len(marks) == 2 or read_manifest(wheelhouse).incomplete(), mark
        assert marks or step != "finished", "a finished wheel was lost"

    run(folder)
    assert marks_of_what_passed(wheelhouse) == [mark, mark]
    assert not read_manifest(wheelhouse).incomplete()
    assert set(files_in(wheelhouse)) - listed_truly(wheelhouse) <= set(THEIRS)
    assert {name: (wheelhouse / name).read_bytes() for name in THEIRS} == THEIRS
    assert not list(wheelhouse.rglob("*partial")) and not list(wheelhouse.glob(".manyforge/run-*"))
    assert [pid for pid in dead if containers_of(docker_client, pid)] == []
