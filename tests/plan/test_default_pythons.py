import pytest

from manyforge.frameworks.torch_builds import newest_known
from tests.plan.projects import PLAIN, plan
from tests.project import kinds

CLASSIFIERS = [f"Programming Language :: Python :: 3.{minor}" for minor in (7, 12, 14, 99)]
TWO_STAGES = PLAIN | {"ops/setup.py": ""}
OPS = "[stage.ops]\npath = 'ops'\nneeds = 'core'\ntorch = '2.6.0'\ncuda = '12.4'\n"


def minors(made, stage="wheel"):
    return [int(job.python[2:]) for job in made.jobs if job.stage == stage]


@pytest.mark.parametrize(
    ("torch", "wanted"),
    [("2.4.1", range(8, 13)), ("2.6.0", range(9, 14)), ("2.16", range(11, 16))],
)
def test_a_torch_project_gets_the_pythons_of_its_torch(tmp_path, torch, wanted):
    assert minors(plan(tmp_path / "set", torch=torch)) == [*wanted]
    guessed = kinds.torch_extension(f"torch=={torch}")
    assert minors(plan(tmp_path / "guessed", files=guessed)) == [*wanted]


def test_a_torch_newer_than_the_table_gets_the_pythons_of_the_newest(tmp_path):
    assert minors(plan(tmp_path, torch="9.0")) == minors(plan(tmp_path, torch=newest_known()))


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": f"[project]\nclassifiers = {CLASSIFIERS}"},
        {"setup.py": f"setup(classifiers={CLASSIFIERS})\n# Programming Language :: Python :: 3.13"},
        {"setup.cfg": "[metadata]\nclassifiers =\n  " + "\n  ".join(CLASSIFIERS)},
    ],
)
def test_other_projects_gain_the_newer_pythons_that_they_name(tmp_path, files):
    made = plan(tmp_path, files=PLAIN | files)
    assert minors(made) == [8, 9, 10, 11, 12, 14]
    assert any("allows Python 3.13, which" in guess.reason for guess in made.guesses)


def test_a_needed_stage_follows_and_a_stage_that_cannot_holds_the_other_back(tmp_path):
    core = "cuda = '12.4'\n[stage.core]\n"
    made = plan(tmp_path, core + OPS, TWO_STAGES)
    assert minors(made, "core")[-1] == minors(made, "ops")[-1] == 13
    made = plan(tmp_path, f"{core}python = '>=3.9,<3.13'\n{OPS}", TWO_STAGES)
    assert minors(made, "ops") == [9, 10, 11, 12]
