import pytest

from tests.plan.projects import PLAIN, jobs, refusal

TWO = 'python = ["3.11", "3.12"]\ncuda = ["13.0", "cpu", "12.8"]\n'
LAYERS = (
    TWO + '[stage.core]\ntag = "py3-none"\n{core}\n[stage.top]\npath = "t"\nneeds = "core"\n{top}'
)
FILES = PLAIN | {"t/setup.py": ""}
COMBINE, LABEL = "combine = true", 'local-version = "{cuda}"'


def test_cells_that_differ_only_in_cuda_are_one_job(tmp_path):
    made = jobs(tmp_path, TWO + COMBINE)
    assert list(made) == ["wheel_cp311", "wheel_cp312"]
    assert made["wheel_cp311"].combined == ("cpu", "12.8", "13.0")
    for only in ("wheel_cp312", "*cp312_cu128"):
        assert jobs(tmp_path, only=only)["wheel_cp312"].combined == ("cpu", "12.8", "13.0")
    assert list(jobs(tmp_path, cuda="12.8")) == list(made)


def test_a_torch_label_names_no_cuda(tmp_path):
    made = jobs(tmp_path, TWO + 'torch = "2.9.1"\n' + COMBINE)
    assert {job.local_version for job in made.values()} == {"pt29"}


def test_other_stages_need_the_combined_job(tmp_path):
    made = jobs(tmp_path, LAYERS.format(core=COMBINE, top=LABEL), FILES)
    assert {job.needs for job in made.values()} == {(), ("core",)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (f"{TWO}{COMBINE}\n{LABEL}", "different labels"),
        (f"{TWO}{COMBINE}\nwheel-variants = true", "drop `wheel-variants`"),
        (
            TWO + COMBINE + '\noverride = [{ when = { cuda = "cpu" }, test = "x" }]',
            "different tests",
        ),
        (LAYERS.format(core=LABEL, top=COMBINE), "for the needed stage too"),
    ],
)
def test_parts_that_cannot_make_one_wheel_are_refused(tmp_path, settings, words):
    assert words in refusal(tmp_path, settings, FILES)
