"""A guessed tag is a prediction: the back end's own tag decides which Pythons are built for."""

import pytest

from manyforge.cli.progress import PlainProgress
from manyforge.in_container.request import BuildOutcome
from manyforge.model.job import Selection
from manyforge.model.results import Failure, Trial
from manyforge.plan.planner import plan_project
from manyforge.run import execute
from manyforge.run.context import RunOptions
from manyforge.run.runners.tasks import TaskResult
from tests.run.projects import MODULE_C, jobs_of, project, run
from tests.run.test_whole_run import IMAGE, FakeRunner
from tests.wheels.making import make_wheel

DECLARING = "setup(options={'bdist_wheel': {'py_limited_api': 'cp39'}})"
CELLS = 'python = ["3.10", "3.11", "3.12"]\ncuda = "cpu"\nignore-checks = ["empty-wheel"]\n'


class BackEnd(FakeRunner):
    """Tags the wheel of the stage `wheel` by the Python that builds."""

    def __init__(self, scratch, tags):
        super().__init__(scratch)
        self.tags, self.given, self.tried = tags, {}, []

    def build(self, task, _log):
        cell = task.spec.cell
        own = "cp{0}-cp{0}".format(cell.python.replace(".", ""))
        tag = self.tags.get(cell.python, own) if cell.stage == "wheel" else own
        self.given[cell.stage, cell.python] = [wheel.file for wheel in task.needed]
        if tag is None:
            return TaskResult(image=IMAGE, outcome=BuildOutcome(failure=Failure(cause="broken")))
        wheel = make_wheel(self.scratch, name=cell.stage, tag=f"{tag}-manylinux_2_28_x86_64")
        artifacts = (self.store.add_copy(wheel),)
        return TaskResult(image=IMAGE, outcome=BuildOutcome(), artifacts=artifacts)

    def validate(self, task, _log):
        (wheel,) = task.wheels
        self.tried.append((tag_of(wheel.file), *task.spec.pythons))
        return tuple(Trial(file=wheel.file, python=py, status="passed") for py in task.spec.pythons)


def tag_of(file):
    return "-".join(file.split("-")[2:4])


@pytest.fixture
def run_with(tmp_path, monkeypatch):
    def run_with(tags, settings=""):
        runner, folder = BackEnd(tmp_path, tags), tmp_path / "project"
        if not folder.exists():
            project(folder, {"setup.py": DECLARING, "top/setup.py": ""}, settings, cell=CELLS)

        def opened(_plan, _options, store, _notify):
            runner.store = store
            return runner

        monkeypatch.setattr(execute, "_open_runner", opened)
        plan = plan_project(folder, Selection())
        options = RunOptions(output=folder / "wheelhouse")
        execute.run_plan(plan, folder, folder, options, PlainProgress(plan, False))
        return runner, jobs_of(folder)

    return run_with


@pytest.mark.parametrize(
    ("tags", "tried"),
    [
        ({"3.10": "cp39-abi3"}, [("cp39-abi3", "3.10", "3.11", "3.12")]),
        ({}, [("cp310-cp310", "3.10"), ("cp311-cp311", "3.11"), ("cp312-cp312", "3.12")]),
        ({"3.11": "cp311-abi3"}, [("cp310-cp310", "3.10"), ("cp311-abi3", "3.11", "3.12")]),
    ],
)
def test_each_python_gets_a_wheel_with_the_back_ends_tag(run_with, tags, tried):
    runner, jobs = run_with(tags)
    assert runner.tried == tried
    job = jobs["wheel_cp310"]
    assert [tag_of(wheel["file"]) for wheel in job["artifacts"]] == [tag for tag, *_ in tried]
    assert len(job["reports"]) == len(runner.given) == len(tried)
    assert job["tag"] == ("abi3" if len(tried) == 1 else None)
    again, jobs = run_with(tags)
    assert jobs["wheel_cp310"]["status"] == "cached" and not again.given


def test_a_python_below_the_back_ends_floor_is_named(run_with):
    _, jobs = run_with(dict.fromkeys(("3.10", "3.11"), "cp312-abi3"))
    assert len(jobs["wheel_cp310"]["artifacts"]) == 1
    assert "no wheel for Python 3.11" in str(jobs["wheel_cp310"]["warnings"])


def test_a_failure_for_one_python_fails_the_job(run_with):
    _, jobs = run_with({"3.12": None})
    job = jobs["wheel_cp310"]
    assert (job["status"], job["artifacts"], len(job["rejected"])) == ("failed", [], 2)
    assert job["failure"]["cause"].startswith("for Python 3.12")


def test_a_job_that_needs_it_gets_the_wheel_for_its_own_python(run_with):
    runner, _ = run_with({}, "[stage.wheel]\n[stage.top]\npath = 'top'\nneeds = 'wheel'")
    assert list(map(tag_of, runner.given["top", "3.11"])) == ["cp311-cp311"]


@pytest.mark.docker
def test_a_tag_from_a_branch_that_is_not_taken_renames_nothing(tmp_path, usual_image):
    script = """
        import sys
        from setuptools import Extension, setup
        options = {"bdist_wheel": {"py_limited_api": "cp39"}} if sys.platform == "win32" else {}
        setup(name="tiny", version="1.0", options=options,
              ext_modules=[Extension("tiny", ["tiny.c"])])
    """
    files = {"setup.py": script, "tiny.c": MODULE_C, "answer.h": "#define ANSWER 42\n"}
    folder = project(tmp_path, files, cell='cuda = "12.4"\npython = ["3.11", "3.12"]\n')
    run(folder)
    trials = jobs_of(folder)["wheel_cp311"]["trials"]
    assert [(tag_of(trial["file"]), trial["python"], trial["status"]) for trial in trials] == [
        ("cp311-cp311", "3.11", "passed"),
        ("cp312-cp312", "3.12", "passed"),
    ]
