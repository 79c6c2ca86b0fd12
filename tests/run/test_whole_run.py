"""A whole run, from the plan to the wheelhouse, on a runner that starts no container."""

import pytest

from manyforge.cli.progress import PlainProgress
from manyforge.in_container.request import BuildOutcome
from manyforge.model.image import Image
from manyforge.model.job import Selection
from manyforge.model.results import Failure, Trial
from manyforge.plan.planner import plan_project
from manyforge.run import execute
from manyforge.run.context import RunOptions
from manyforge.run.runners.tasks import TaskResult
from tests.helpers import write_files
from tests.run.projects import files_in, jobs_of, project, statuses
from tests.wheels.making import make_wheel

IMAGE = Image(name="fake", id="sha256:0", tool_python="python", pythons={})
FILES = {"setup.py": "", "top/setup.py": ""}
SETTINGS = """
    [stage.base]
    path = "."
    [stage.top]
    path = "top"
    needs = ["base"]
"""


class FakeRunner:
    capacity = 2

    def __init__(self, scratch):
        self.scratch, self.store, self.done, self.failing = scratch, None, [], set()

    def has_gpu(self, _cell):
        return False

    def image(self, _spec, _log):
        return IMAGE

    def build(self, task, _log):
        stage = task.spec.cell.stage
        self.done.append(f"build {stage}")
        if f"build {stage}" in self.failing:
            return TaskResult(image=IMAGE, outcome=BuildOutcome(failure=Failure(cause="broken")))
        wheel = make_wheel(self.scratch, name=stage, tag="py3-none-any")
        artifacts = (self.store.add_copy(wheel),)
        return TaskResult(image=IMAGE, outcome=BuildOutcome(), artifacts=artifacts)

    def validate(self, task, _log):
        self.done.append(work := f"validate {task.spec.cell.stage}")
        status = "failed" if work in self.failing else "passed"
        return (Trial(file=task.wheels[0].file, python="3.11", status=status),)

    def close(self):
        pass


@pytest.fixture
def runner(tmp_path_factory, monkeypatch):
    fake = FakeRunner(tmp_path_factory.mktemp("made"))

    def with_store(_plan, _options, store, _notify):
        fake.store = store
        fake.done.clear()
        return fake

    monkeypatch.setattr(execute, "_open_runner", with_store)
    return fake


@pytest.fixture
def folder(tmp_path):
    return project(tmp_path, FILES, SETTINGS, cell='cuda = "cpu"\npython = "3.11"\n')


def run(folder):
    plan, options = plan_project(folder, Selection()), RunOptions(output=folder / "wheelhouse")
    return execute.run_plan(plan, folder, folder, options, PlainProgress("json", False)).exit_code


def test_only_a_change_gives_the_runner_work(folder, runner):
    assert run(folder) == 0
    assert sorted(runner.done) == ["build base", "build top", "validate base", "validate top"]
    assert len(files_in(folder / "wheelhouse")) == 2

    assert (run(folder), runner.done) == (0, [])
    assert set(statuses(folder).values()) == {"cached"}

    write_files(folder, {"setup.py": "# edited"})
    assert run(folder) == 0 and "build base" in runner.done
    assert "source" in jobs_of(folder)["base_cp311"]["rebuild_reason"]


@pytest.mark.parametrize("step", ["build", "validate"])
def test_a_job_falls_with_the_one_that_it_needs(folder, runner, step):
    runner.failing = {f"{step} base"}
    assert run(folder) == 1
    assert statuses(folder) == {"base_cp311": "failed", "top_cp311": "blocked"}
    assert files_in(folder / "wheelhouse") == {}
    assert "base_cp311" in (folder / "wheelhouse/report.html").read_text()
