import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyforge.plan.placeholders import fill
from tests.helpers import make_job
from tests.plan.projects import first_job

JOB = make_job(python="3.10", torch="2.5.1", gpu_archs=("8.0", "9.0a+PTX"))


def test_each_placeholder_has_its_value():
    text = "{python} {cuda} {cuda_version} {torch} {torch_version} {arch} {gpu_archs} {project}"
    assert (
        fill(text, JOB.cell, JOB.build.gpu_archs, shell=False)
        == "cp310 cu124 12.4 25 2.5.1 x86_64 80;90a /project"
    )
    assert fill("{cuda_major} {torch_minor}", JOB.cell, (), shell=False) == "12 2.5"
    assert fill("{python}", replace(JOB.cell, python="3.14t"), (), shell=False) == "cp314t"


@pytest.mark.parametrize("shell", [False, True])
def test_other_braces_stay(shell):
    text = "${python} {a,b} {} awk '{print $1}' {Cuda}"
    assert fill(text, JOB.cell, JOB.build.gpu_archs, shell=shell) == text


@settings(max_examples=25)
@given(st.text("a '\"$`\\;#(){}\n*é", max_size=8).map(lambda text: f"{text}."))
def test_a_value_reaches_the_command_as_it_is_in_any_quotes(folder):
    script = """# it's a comment
        printf '%s\\0' {project} "{project}" '{project}' "$(printf %s {project})" \\'{project}
    """
    filled = fill(script, JOB.cell, JOB.build.gpu_archs, shell=True, project=folder)
    printed = subprocess.run(["bash", "-c", filled], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == [*[folder] * 4, f"'{folder}"]


def test_planning_fills_all_but_the_test_command(tmp_path):
    text = """
        gpu-archs = [80, 90]
        local-version = "+Nightly_{cuda}-007"
        env = { ARCHS = "{gpu_archs}" }
        before-all = "echo {python}"
        before-build = "echo {gpu_archs}"
        test = "pytest {project}"
    """
    job = first_job(tmp_path, text)
    assert (job.local_version, job.env) == ("nightly.cu128.7", {"ARCHS": "80;90"})
    assert (job.before_all, job.before_build) == (("echo cp38",), ("echo '80;90'",))
    assert job.tests.command == "pytest {project}"
