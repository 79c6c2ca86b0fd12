"""Faults of the toolkit and of the source that must not wait for a long compile to show."""

import secrets
import time

import pytest

from manyforge.daemon.labels import PID
from manyforge.errors import ForgeError
from manyforge.images.prune import prune
from manyforge.in_container.toolchain import confirm_toolkit
from tests.helpers import commit_all, git, make_job, manyforge, write_files
from tests.run.projects import KERNEL, PURE, jobs_of, project, run, start

# Of a toolkit that is newer than any that can be installed.
LATER_NVCC = """\
#!/bin/sh
case $1 in --version) echo 'release 14.0, V14.0.1';; --list-gpu-code) echo sm_90 sm_100;; esac
"""


def test_a_toolkit_newer_than_the_table_is_asked_for_its_architectures(tmp_path):
    (write_files(tmp_path, {"nvcc": LATER_NVCC}) / "nvcc").chmod(0o755)
    later, variables = {"cuda": "14.0", "toolkit": "14.0"}, {"PATH": str(tmp_path)}
    job = make_job(gpu_archs=("9.0a", "10.0+PTX"), **later)
    assert confirm_toolkit(job.build, variables) == {"nvcc": "14.0.1"}
    with pytest.raises(ForgeError, match=r'CUDA 14\.0 cannot compile for "7\.5"; it has sm_90'):
        confirm_toolkit(make_job(gpu_archs=("7.5", "9.0"), **later).build, variables)


@pytest.mark.docker
def test_a_job_leaves_nvccs_own_checks_on_and_explains_them(tmp_path, usual_image):
    settings = """
        [stage.compiler]
        before-build = "nvcc -Xcompiler -U__GNUC__,-D__GNUC__=14 -c kernel.cu"
        [stage.architecture]
        before-build = "nvcc -gencode arch=compute_120,code=sm_120 -c kernel.cu"
    """
    done = run(project(tmp_path, PURE | {"kernel.cu": KERNEL}, settings), expect=1)
    failures = {job["stage"]: job["failure"] for job in jobs_of(tmp_path).values()}
    assert "unsupported GNU version" in failures["compiler"]["excerpt"]
    assert "`gcc`" in failures["compiler"]["next_step"]
    assert "next: CUDA 12.4 cannot build for 'compute_120', which the project" in done.stderr
    assert "    force-gpu-archs = true" in failures["architecture"]["next_step"].splitlines()


@pytest.mark.docker
def test_a_submodule_that_cannot_be_fetched_stops_the_run_before_any_container(
    tmp_path, docker_client
):
    library = commit_all(write_files(tmp_path / "library", {"answer.h": ""}))
    git(project(tmp_path / "origin", PURE), "submodule", "add", library, "vendor")
    git(tmp_path, "clone", commit_all(tmp_path / "origin"), "hollow")
    library.rename(tmp_path / "gone")
    began = int(time.time())
    process = start(tmp_path / "hollow")
    assert "cannot fetch the submodule 'vendor'" in process.communicate()[0]
    assert process.returncode == 3
    its_own = {"type": "container", "label": f"{PID}={process.pid}"}
    assert list(docker_client.events(began, int(time.time()) + 1, its_own)) == []
    assert not (tmp_path / "hollow/wheelhouse").exists()


@pytest.fixture
def own_base(docker_client, usual_image):
    """Another name for the usual image. What is made on it is removed after the test."""
    name, made = f"base-for-a-test:{secrets.token_hex(6)}", []
    docker_client.api.tag(usual_image.id, *name.split(":"))
    yield name, made
    if made:
        prune(docker_client.api, patterns=made)
    docker_client.api.remove_image(name)


@pytest.mark.docker
def test_a_run_records_its_bases_digest_and_warns_of_a_version_with_no_tag(
    tmp_path, usual_image, own_base
):
    base, made = own_base
    files = PURE | {"setup.cfg": "[versioneer]\nVCS = git\n"}
    done = run(project(tmp_path, files), "--image", base, "--no-validate")
    provenance = jobs_of(tmp_path)["wheel_cp311"]["provenance"]
    made.append(provenance["image"])
    assert provenance["tools"]["base"] == f"{base}@{usual_image.id}"
    assert "the commit reaches no version tag" in done.stderr
    assert "reaches no version tag" in (tmp_path / "wheelhouse/report.md").read_text()
    published = manyforge("publish", tmp_path / "wheelhouse", tmp_path / "index", "--dry-run")
    assert "reaches no version tag" in published.stderr
