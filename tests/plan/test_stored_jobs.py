"""`validate` works from what a manifest stores of a job, and must judge as `run` does."""

from dataclasses import replace

import pytest

from manyforge.plan.stored_job import stored_job, with_unstored
from manyforge.reports.manifest import Manifest, read_manifest, write_manifest
from manyforge.wheelhouse.records import unfinished
from tests.plan.projects import first_job

MIRROR = 'torch = "2.5.1"\ntorch-index = "https://mirror.example/{cuda}"\n'


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "pypi = true\nmax-size = '1GB'\nignore-checks = ['programs', 'size']",
        "test = 'true'\ntimeout = 60\npass-env = ['A']\nrequires = ['jax']\nrepair-exclude = ['x']",
        'rocm = "6.3"\ngpu-archs = ["gfx942"]',
        'build = "sdist"',
        'cuda = ["12.4", "13.0"]\ncombine = true\ngpu-archs = ["9.0"]\n'
        'override = [{ when = { cuda = "12.4" }, toolkit = "12.8", cuda-libs = ["nvrtc"] }]',
        'gpu-archs = ["9.0"]\ncuda = "12.4"\ntoolkit = "12.8"',
        f'cuda = ["11.8", "12.4"]\ncombine = true\n{MIRROR}',
        'cuda = ["12.8", "13.0"]\nrocm = "6.3"\ncombine = true',
    ],
)
def test_a_stored_job_is_checked_and_tried_like_the_planned_one(tmp_path, settings):
    job = first_job(tmp_path, f'python = "3.11"\n{settings}').whole
    write_manifest(tmp_path, Manifest(jobs=(unfinished(stored_job(job)),)))
    (stored,) = read_manifest(tmp_path).jobs
    assert stored.checks == job.checks
    assert with_unstored(stored.validation, job.validation) == job.validation
    parts = [part.validation for part in job.parts]
    tried = [(group.cell, group.torch_index, group.runtime) for group in stored.validation.groups()]
    assert not parts or tried == [
        (part.cell, part.torch_index, replace(part.runtime, is_combined=True)) for part in parts
    ]


def test_no_secret_is_stored(tmp_path):
    settings = f"""
        python = "3.11"
        cuda = ["11.8", "12.1"]
        combine = true
        env = {{ TOKEN = "hunter2" }}
        test = "login hunter2"
        {MIRROR.replace("//", "//user:hunter2@")}
    """
    job = first_job(tmp_path, settings).whole
    write_manifest(tmp_path, Manifest(jobs=(unfinished(stored_job(job)),)))
    text = (tmp_path / "manifest.json").read_text()
    assert "mirror.example/cu118" in text
    assert "hunter2" not in text


def test_a_combined_job_of_an_earlier_release_still_gives_its_parts(tmp_path):
    job = first_job(tmp_path, 'python = "3.11"\ncuda = ["12.8", "13.0"]\ncombine = true').whole
    assert replace(stored_job(job), older_parts=()).validation == stored_job(job).validation


@pytest.mark.parametrize(
    ("settings", "runtime"),
    [
        ("", "pip"),
        ('cuda-runtime = "system"', "system"),
        ('torch = "2.8.0"', "torch"),
        ('cuda = "cpu"', "system"),
        ('rocm = "6.3"', "system"),
    ],
)
def test_the_default_runtime_asks_only_for_a_driver_where_it_can(tmp_path, settings, runtime):
    assert first_job(tmp_path, f'python = "3.11"\n{settings}').cuda_runtime == runtime


def test_the_tests_variables_leave_the_sources_folder_open(tmp_path):
    job = first_job(tmp_path, 'env = { DATA = "{project}/{python}" }\npython = "3.11"')
    assert (job.env["DATA"], job.tests.env["DATA"]) == ("/project/cp311", "{project}/cp311")
