import pytest

from tests.helpers import manyforge
from tests.run.projects import KERNEL, files_in, jobs_of, member, project, run, statuses

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]

FILES = {
    "pyproject.toml": """
        [build-system]
        requires = ["scikit-build-core"]
        build-backend = "scikit_build_core.build"
        [project]
        name = "many"
        version = "1.0"
        [tool.scikit-build]
        wheel.py-api = "py3"
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(many LANGUAGES CUDA)
        add_library(kernels_${SUFFIX} SHARED kernel.cu)
        set_target_properties(kernels_${SUFFIX} PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
        install(TARGETS kernels_${SUFFIX} DESTINATION many)
    """,
    "kernel.cu": KERNEL,
    "many/__init__.py": "",
}
SETTINGS = """
    python = "3.11"
    cuda = ["12.4", "13.0"]
    gpu-archs = "9.0"
    combine = true
    cuda-runtime = "system"
    env = { CMAKE_ARGS = "-DSUFFIX={cuda}" }
"""


def tried(trials):
    return [(trial["status"], trial["system_libraries"]) for trial in trials]


def test_one_wheel_holds_both_toolkits_and_is_tried_with_each(tmp_path):
    folder = project(tmp_path, FILES, SETTINGS, cell="")
    run(folder)
    (wheel,) = folder.glob("wheelhouse/*.whl")
    assert b"libcudart.so.12" in member(wheel, "cu124.so")
    assert b"libcudart.so.13" in member(wheel, "cu130.so")
    both = [("passed", ["libcudart.so.12"]), ("passed", ["libcudart.so.13"])]
    assert tried(jobs_of(folder)["wheel_cp311"]["trials"]) == both

    manyforge("validate", cwd=folder)
    assert tried(jobs_of(folder)["wheel_cp311"]["later_trials"]) == both
    before = files_in(wheel.parent)
    run(folder)
    assert (statuses(folder), files_in(wheel.parent)) == ({"wheel_cp311": "cached"}, before)
