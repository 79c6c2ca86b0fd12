"""Each cell is built against exactly its torch."""

import shutil

import pytest

from manyforge.model.versions import python_tag
from tests.helpers import REPOSITORY, manyforge
from tests.run.projects import (
    PURE,
    add_torch,
    example,
    files_in,
    jobs_of,
    log_of,
    member,
    project,
    run,
)

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]


def test_torch_comes_from_its_index_and_is_held_to_the_cell(tmp_path, index):
    add_torch(index, "2.4.1+cu124", "12.4")
    add_torch(index, "2.4.0+cu121", "12.1")
    add_torch(index, "2.5.1+cpu", None)
    files = PURE | {"plain/__init__.py": '__version__ = "1.0"\n'}
    files["pyproject.toml"] = PURE["pyproject.toml"].replace('>=3.9"', '>=3.9", "torch>=2.5"')
    settings = f"""
        python = "3.11"
        torch = ["2.4.0", "2.4.1"]
        cuda = "12.4"
        torch-index = "{index.url}"
        local-version = "t{{torch_version}}"
        version-file = "plain/__init__.py"
    """
    folder = project(tmp_path / "project", files, settings, cell="")
    run(folder, "--network", "host", expect=1)
    jobs = {job["torch"]: job for job in jobs_of(folder).values()}
    assert "built for CUDA 12.1, but the job is for CUDA 12.4" in jobs["2.4.0"]["failure"]["cause"]
    assert jobs["2.4.1"]["provenance"]["requirements"]["torch"] == "2.4.1+cu124"
    assert jobs["2.4.1"]["trials"][0]["versions"]["torch"] == "2.4.1+cu124"
    wheel = folder / "wheelhouse/plain-1.0+t2.4.1-py3-none-any.whl"
    assert member(wheel, "__init__.py") == b'__version__ = "1.0+t2.4.1"\n'


@pytest.mark.exhaustive
def test_the_pure_wheel_of_a_cpu_cell_is_kept_once(tmp_path, index):
    add_torch(index, "2.5.1+cpu", None)
    settings = f"""
        python = ["3.11", "3.12"]
        torch = "2.5.1"
        cuda = "cpu"
        torch-index = "{index.url}"
        before-build = 'test "$ONLY_CPU" = 1 -a -z "$FORCE_CUDA" -a ! -e /usr/local/cuda/bin/nvcc'
        [[override]]
        when = {{ cuda = "cpu" }}
        env = {{ ONLY_CPU = "1" }}
    """
    folder = project(tmp_path / "project", PURE, settings, cell="")
    run(folder, "--network", "host")
    assert list(files_in(folder / "wheelhouse")) == ["plain-1.0+pt25cpu-py3-none-any.whl"]


CELL = ("--torch", "2.5.1", "--gpu-archs", "9.0")


@pytest.fixture(scope="module")
def extension(tmp_path_factory, usual_image):
    """The example, built against the real torch for two Pythons."""
    folder = example("torch-extension", tmp_path_factory.mktemp("extension") / "project")
    run(folder, *CELL, "--python", "3.11", "--python", "3.12")
    return folder


def test_the_example_builds_against_the_real_torch_and_is_published(extension, tmp_path):
    for job in jobs_of(extension).values():
        tag = python_tag(job["python"])
        [wheel] = extension.glob(f"wheelhouse/*+pt25cu124-{tag}-{tag}-manylinux_2_28_x86_64.whl")
        assert job["trials"][0]["versions"]["torch"].startswith("2.5.1")
        assert job["reports"][0]["gpu_archs"] == ["9.0"] and not job["reports"][0]["findings"]
        assert b"Requires-Dist: torch" in member(wheel, "METADATA")
    manyforge("publish", extension / "wheelhouse", tmp_path / "index")
    assert (tmp_path / "index/pt25cu124/axpy-ops/index.html").exists()


def test_its_kernel_is_compiled_once_for_both_pythons(extension):
    """The binding includes Python.h, so each job compiles that file for itself."""
    compiles = [job["compiles"] for job in jobs_of(extension).values()]
    assert sorted((stats["compiled"], stats["shared"]) for stats in compiles) == [(1, 1), (2, 0)]


@pytest.mark.exhaustive
def test_a_rebuild_of_it_with_nothing_shared_gives_the_same_bytes(extension):
    run(extension, *CELL, "--python", "3.11", "--rebuild", "--no-validate", "--output", "again")
    [(name, content)] = files_in(extension / "again").items()
    assert files_in(extension / "wheelhouse")[name] == content


def test_uv_is_told_to_take_a_build_that_pypi_lacks_from_torchs_own_index(tmp_path, docker_client):
    settings = 'python = "3.11"\ntorch = "2.5.1"\ncuda = "cpu"\n'
    settings += 'env = { UV_OFFLINE = "1" }'
    empty = docker_client.volumes.create()
    try:
        variables = {"MANYFORGE_DOWNLOADS_VOLUME": empty.name}
        run(project(tmp_path, PURE, settings, cell=""), expect=1, env=variables)
    finally:
        empty.remove()
    log = log_of(tmp_path)
    assert "--index https://download.pytorch.org/whl/cpu -- torch==2.5.1" in log
    assert "network was disabled" in " ".join(log.split())  # and not that the flag is unknown


@pytest.mark.exhaustive
def test_lean_headers_keep_the_meaning_of_files_that_include_all_of_torch(tmp_path):
    folder = shutil.copytree(REPOSITORY / "benchmarks/projects/binding", tmp_path / "project")
    with (folder / "pyproject.toml").open("a") as settings:
        settings.write("lean-headers = true\n")
    run(folder, *CELL, "--python", "3.12", "--verify-sharing")
    compiles = jobs_of(folder)["wheel_cp312"]["compiles"]
    assert (compiles["lean"], compiles["not_lean"]) == (1, [])


@pytest.mark.exhaustive
def test_shared_kernels_and_pruned_headers_give_the_code_of_plain_compiles(tmp_path):
    folder = shutil.copytree(REPOSITORY / "benchmarks/projects/binding", tmp_path / "project")
    (folder / "a.cpp").write_text(
        "#include <torch/extension.h>\npy::object a(torch::Tensor x) { return py::cast(x + 1); }\n"
    )
    setup = folder / "setup.py"
    setup.write_text(setup.read_text().replace('"leaky.cu"', '"leaky.cu", "a.cpp"'))
    run(folder, *CELL, "--python", "3.9,3.12", "--verify-sharing")
    compiles = [job["compiles"] for job in jobs_of(folder).values()]
    counts = sorted((stats["shared_kernels"], stats["pruned"]) for stats in compiles)
    assert counts == [(0, 2), (1, 2)]
