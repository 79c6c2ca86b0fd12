import os

import pytest

from manyforge.accelerators.cuda.libraries import library_of_header
from manyforge.errors import UsageError
from manyforge.images.layer_plan import plan_layers
from tests.helpers import git, write_files
from tests.plan.projects import ARM, LAYERED, PLAIN, first_job, jobs, plan, refusal

PADDLE = ["paddle_cp38", "paddle_cp39", "paddle_cp310", "paddle_cp311", "paddle_cp312"]


def test_a_plain_project_is_one_stage(tmp_path):
    made = plan(tmp_path)
    assert [job.id for job in made.jobs] == [name.replace("paddle", "wheel") for name in PADDLE]
    job = made.jobs[0]
    assert (job.cuda, job.toolkit, job.cuda_runtime, job.local_version) == (
        "12.8",
        "12.8",
        "pip",
        "",
    )
    assert job.has_cuda_sources
    assert "9.0" in job.gpu_archs
    assert not job.gpu_archs_promised
    assert "one stage" in made.notices[0]


def test_a_layered_project_has_a_core_sdists_and_paddle_wheels(tmp_path):
    found = jobs(tmp_path, files=LAYERED)
    assert list(found) == ["common", "torch", "jax", *PADDLE]
    common, torch, jax, paddle = list(found.values())[:4]
    assert (common.tag, common.python, len(common.pythons)) == ("py3-none", "3.8", 5)
    assert (torch.path, torch.build, torch.requires) == ("lib/pytorch", "sdist", ("torch",))
    assert (jax.requires, jax.frameworks) == (("jax", "jaxlib"), ("jax",))
    assert (paddle.needs, paddle.pythons, paddle.frameworks) == (("common",), ("3.8",), ("paddle",))
    assert {"cudnn", "cufft-headers"} < set(paddle.cuda_libs)
    assert "lib/paddle" in plan(tmp_path).notices[0]


def test_paddle_is_left_out_on_arm(tmp_path):
    made = plan(tmp_path, f"platform = '{ARM}'", LAYERED, platform=())
    assert [job.id for job in made.jobs] == ["common", "torch", "jax"]
    assert [(dropped.stage, ARM in dropped.reason) for dropped in made.left_out] == [
        ("paddle", True)
    ]


def test_bindings_are_found_under_src_but_not_among_examples(tmp_path):
    assert first_job(tmp_path, files=PLAIN | {"examples/jax/setup.py": ""}).stage == "wheel"
    assert jobs(tmp_path, files={"src/lib/torch/setup.py": ""})["torch"].path == "src/lib/torch"


def test_the_file_refines_and_adds_to_the_layout(tmp_path):
    settings = """
        requires = ["ninja"]
        [stage.paddle]
        requires = []
        python = "3.11"
        [stage.tools]
        path = "tools"
        tag = "abi3"
    """
    found = jobs(tmp_path, settings, LAYERED | {"tools/setup.py": ""})
    assert list(found) == ["common", "torch", "jax", "tools", "paddle_cp311"]
    assert found["jax"].requires == ("ninja", "jax", "jaxlib")
    paddle = found["paddle_cp311"]
    assert (paddle.path, paddle.needs, paddle.requires) == ("lib/paddle", ("common",), ("ninja",))
    assert (paddle.frameworks, paddle.cuda_libs) == ((), ())


def test_the_lone_stage_gives_way_to_a_named_one(tmp_path):
    assert list(jobs(tmp_path, "[stage.core]", python="3.9")) == ["core_cp39"]


def test_a_misspelt_stage_is_not_taken_for_a_new_one(tmp_path):
    assert 'did you mean "paddle"?' in refusal(tmp_path, "[stage.padle]", LAYERED)


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": "[project]\nrequires-python = '>=3.10.2, <3.12'"},
        {"setup.cfg": "[options]\npython_requires = >=3.10, <3.12"},
        {"setup.py": "import torch\nsetup(python_requires='>=3.10,!=3.12.*,<3.13')"},
        {
            "setup.py": "from about import W\nsetup(python_requires=W)",
            "about.py": "W='~=3.10,<3.12'",
        },
        {"setup.py": "WANTED = '>=3.10,<3.12'\nsetup(python_requires=WANTED)"},
    ],
)
def test_pythons_stay_within_what_the_project_requires(tmp_path, files):
    assert list(jobs(tmp_path, files=PLAIN | files)) == ["wheel_cp310", "wheel_cp311"]
    assert "requires Python" in plan(tmp_path, files={}, python="3.9,3.10").left_out[0].reason


def test_a_project_for_late_pythons_gets_those(tmp_path):
    files = {"pyproject.toml": "[project]\nrequires-python = '>=3.13'"}
    assert list(jobs(tmp_path, files=files)) == ["wheel_cp313", "wheel_cp314"]


def test_a_binding_keeps_to_the_pythons_of_its_core(tmp_path):
    files = LAYERED | {"setup.py": "setup(python_requires='>=3.12')"}
    assert list(jobs(tmp_path, files=files)) == ["common", "torch", "jax", "paddle_cp312"]


def test_a_project_without_cuda_needs_no_toolkit(tmp_path):
    made = plan(tmp_path, files={"setup.py": "", "a.c": "#include <stdio.h>\n// #include <cuda.h>"})
    job = made.jobs[0]
    assert (job.cuda, job.toolkit, job.gpu_archs, job.cuda_libs) == ("cpu", None, (), ())
    assert "no use of CUDA" in made.notices[-1]


@pytest.mark.parametrize(
    "files",
    [
        {"a.cuh": ""},
        {"a.cpp": '\ufeff#  include "cuda_runtime.h"'},
        {"a.pyx": 'cdef extern from "cuda.h":'},
        {"CMakeLists.txt": "find_package(CUDAToolkit REQUIRED)"},
        {"manyforge.toml": "gpu-archs = 90"},
    ],
)
def test_any_sign_of_cuda_brings_the_toolkit(tmp_path, files):
    job = first_job(tmp_path, files={"setup.py": "", **files})
    assert (job.toolkit, job.cuda_libs, job.has_cuda_sources) == ("12.8", (), False)


def test_libraries_come_from_each_stage_and_the_headers_that_it_reaches(tmp_path):
    files = LAYERED | {
        "core/gemm.cu": '#include <cublasLt.h>\r\n#include "api.h"',
        "core/api.h": '#include <nvrtc.h>\n#include "api.h"',
        "core/include/lib/trace.h": "#include <nvtx3/nvToolsExt.h>",
        "CMakeLists.txt": "target_link_libraries(a CUDA::cufft_static)\n# CUDA::nvjpeg",
        "lib/jax/a.cpp": '#include "../../core/api.h"\n#include <lib/trace.h>\n#include <nccl.h>',
    }
    found = jobs(tmp_path, files=files)
    assert found["common"].cuda_libs == ("cublas", "cufft", "cufft-static", "nvrtc", "nvtx")
    assert found["jax"].cuda_libs == ("nccl", "nvrtc", "nvtx")
    assert (found["common"].has_cuda_sources, found["jax"].has_cuda_sources) == (True, False)


def test_named_libraries_replace_the_discovered_but_not_the_frameworks(tmp_path):
    files = PLAIN | {"a.cu": "#include <nccl.h>"}
    job = first_job(tmp_path, "torch = '2.5.1'\ncuda-libs = ['cublas', 'cudnn=8']", files)
    assert job.cuda_libs == ("cublas", "cudnn=8", "cusolver-headers", "cusparse-headers")


@pytest.mark.parametrize("libraries", ["'cudnn, cudnn=8'", "'cudnn=8, cudnn-headers'"])
def test_a_library_that_is_named_twice_keeps_its_version(tmp_path, libraries):
    job = first_job(tmp_path, f"cuda-libs = {libraries}")
    assert "cudnn=8" in [step.layer.title for step in plan_layers(job.whole.build.image).steps]


def test_two_versions_of_a_library_are_not_taken_for_the_first(tmp_path):
    with pytest.raises(UsageError, match="'cudnn=8' and 'cudnn=9'"):
        plan_layers(first_job(tmp_path, "cuda-libs = ['cudnn=8', 'cudnn=9']").whole.build.image)


def test_kernels_of_tests_and_vendored_code_promise_no_device_code(tmp_path):
    files = {"setup.py": "", "tests/a.cu": "", "third_party/x/b.cu": ""}
    assert not first_job(tmp_path, files=files).has_cuda_sources


def test_build_output_and_environments_are_not_read(tmp_path):
    uses = "#include <cudnn.h>"
    files = PLAIN | {"build/a.cu": uses, "env/pyvenv.cfg": "", "env/a.h": uses, ".tox/a.h": uses}
    os.mkfifo(tmp_path / "pipe.h")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "gone.h").symlink_to("nowhere")
    assert first_job(tmp_path, files=files).cuda_libs == ()


def test_files_that_git_ignores_count_only_when_included(tmp_path):
    write_files(tmp_path, {".gitignore": "out/", "out/a.h": "#include <cudnn.h>"})
    git(tmp_path, "init", "--quiet")
    assert first_job(tmp_path).cuda_libs == ()
    assert first_job(tmp_path, "include = 'out/*.h'").cuda_libs == ("cudnn",)


def test_a_tracked_build_folder_is_source(tmp_path):
    write_files(tmp_path, {"build/cuda/libs.cmake": "CUDA::nvrtc", "dist/a.h": "#include <nccl.h>"})
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "add", "build")
    assert first_job(tmp_path).cuda_libs == ("nvrtc",)


def test_a_project_in_an_ignored_folder_is_read_whole(tmp_path):
    git(write_files(tmp_path, {".gitignore": "scratch/"}), "init", "--quiet")
    files = PLAIN | {"src/a.h": "#include <nccl.h>"}
    for folder in ("scratch", "scratch/deeper"):
        assert first_job(tmp_path / folder, files=files).cuda_libs == ("nccl",)


def test_a_link_cannot_lead_a_stage_out_of_the_project(tmp_path):
    write_files(tmp_path / "outside", PLAIN)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/link").symlink_to("../outside")
    for line in ("path = 'link'", "version-file = 'link/setup.py'"):
        assert "leads out of the project" in refusal(tmp_path / "project", line)


def test_headers_name_their_library():
    owners = {
        "cuda_profiler_api.h": "profiler-api",
        "curand_kernel.h": "curand",
        "cusolverDn.h": "cusolver",
        "nvJitLink.h": "nvjitlink",
        "thrust/sort.h": "cudart",
        "cublas_helpers.h": None,
        "mine/nccl.h": None,
    }
    assert {header: library_of_header(header) for header in owners} == owners


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("CMakeLists.txt", "link(a nvrtc-builtins_static cudart_static)", ("nvrtc-static",)),
        ("setup.py", 'libraries = ["cublasLt_static", "own_static"]', ("cublas-static",)),
        (
            "Makefile",
            "LIBS = -lcurand_static $(CUDA)/libcufft_static.a",
            ("cufft-static", "curand-static"),
        ),
        (
            "CMakeLists.txt",
            "if(S)\nlink(CUDA::cublas_static)\nelse()\nlink(CUDA::cublas)",
            ("cublas",),
        ),
    ],
)
def test_static_archives_are_found_unless_they_are_an_option(tmp_path, name, text, found):
    assert first_job(tmp_path, files=PLAIN | {name: text}).cuda_libs == found
