"""`validate` works from what a manifest stores of a job, and must judge as `run` does."""

import pytest

from manyforge.plan.job_facts import facts_of
from tests.plan.projects import first_job

MIRROR = 'torch = "2.5.1"\ntorch-index = "https://mirror.example/{cuda}"\n'


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "pypi = true",
        'gpu-archs = ["9.0"]\ncuda = "12.4"\ntoolkit = "12.8"',
        f'cuda = ["11.8", "12.4"]\ncombine = true\n{MIRROR}',
        'cuda = ["12.8", "13.0"]\nrocm = "6.3"\ncombine = true',
    ],
)
def test_a_stored_job_is_checked_and_tried_like_the_planned_one(tmp_path, settings):
    job = first_job(tmp_path, f'python = "3.11"\n{settings}').whole

    def settled(spec):
        return [(group.cell, group.runtime, group.torch_index) for group in spec.groups()]

    assert facts_of(job).checks == job.checks
    assert settled(facts_of(job).validation) == settled(job.validation)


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
