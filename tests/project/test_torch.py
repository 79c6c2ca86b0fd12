import pytest

from manyforge.frameworks.torch_builds import newest_known, pypi_cuda
from tests.plan.projects import ARM, LAYERED, first_job, jobs, plan
from tests.project import kinds

EXTENSION = kinds.torch_extension("torch")
FINDS_TORCH = kinds.CUDA_CMAKE + "find_package(Torch REQUIRED)"
SIGNS = {
    "pyproject.toml:2": EXTENSION,
    "setup.py:2": kinds.torch_extension(),
    "setup.py:3": kinds.setuptools(
        "try:\n  from torch.utils import cpp_extension\nexcept ImportError:\n  pass"
    ),
    "tools/ext.py:1": kinds.setuptools("from tools import ext") | {"tools/ext.py": "import torch"},
    "CMakeLists.txt:3": kinds.scikit_build_core(cmake=FINDS_TORCH),
    "src/CMakeLists.txt:1": kinds.scikit_build(kinds.CUDA_CMAKE + "add_subdirectory(src)")
    | {"src/CMakeLists.txt": "find_package(Torch)"},
    "k.cu:1": kinds.meson_python() | {"k.cu": kinds.TORCH_KERNEL},
    "build_ext.py:1": kinds.poetry("import torch.utils.cpp_extension"),
}


@pytest.mark.parametrize("place", SIGNS)
def test_each_sign_of_torch_gives_the_newest_without_a_label(tmp_path, place):
    made = plan(tmp_path, files=SIGNS[place], python="3.12")
    (job,) = made.jobs
    assert (job.id, job.torch, job.local_version) == ("wheel_cp312", newest_known(), "")
    assert job.cuda == pypi_cuda(newest_known(), "x86_64")
    assert "cublas-headers" in job.cuda_libs
    assert [
        f"{guess.file}:{guess.line}" for guess in made.guesses if "torch" in guess.settings
    ] == [place]


OPTIONAL = "option(WITH_TORCH 'ops' OFF)\nif(WITH_TORCH)\nfind_package(Torch REQUIRED)\nendif()"
MANY = {f"src/{name}.cpp": "" for name in "abcde"}


@pytest.mark.parametrize(
    "files",
    [
        kinds.scikit_build_core("dependencies = ['torch>=2']"),
        kinds.scikit_build_core(cmake=kinds.CUDA_CMAKE + OPTIONAL) | {"k.cu": kinds.TORCH_KERNEL},
        kinds.scikit_build_core() | MANY | {"plugin/op.cu": kinds.TORCH_KERNEL},
        kinds.setuptools() | {"examples/op.cu": kinds.TORCH_KERNEL},
        kinds.setuptools()
        | {"k.cu": f"#if __has_include(<torch/extension.h>)\n{kinds.TORCH_KERNEL}#endif\n"},
        kinds.setuptools("# import torch\ntry:\n  import torch\nexcept ImportError:\n  pass"),
        LAYERED | {"setup.py": "import torch"},
    ],
)
def test_a_project_that_only_works_with_torch_is_not_built_against_it(tmp_path, files):
    job = first_job(tmp_path, files=files)
    assert (job.torch, job.cuda, job.requires) == (None, "12.8", ())


@pytest.mark.parametrize(
    ("requirement", "settings", "torch", "cuda"),
    [
        ("torch==2.5.1", "", "2.5.1", "12.4"),
        ("torch==2.9.*", "", "2.9", "12.8"),
        ("torch>=2.4,<2.8", "", "2.7", "12.6"),
        ("torch~=2.7.1", "", "2.7.1", "12.6"),
        ("torch==2.6.0; python_version >= '3.10'", "python = '3.12'", "2.6.0", "12.4"),
        ("torch", "cuda = '12.4'", "2.6", "12.4"),
        ("torch", "python = ['3.9', '3.12']", "2.8", "12.8"),
        ("torch", "gpu-archs = '7.0'", "2.10", "12.8"),
        ("torch", "requires = 'torch<2.10'", "2.9", "12.8"),
        ("torch", "toolkit = '12.9'", "2.11", "12.8"),
        ("torch==2.5.1", "torch = '2.8.0'", "2.8.0", "12.8"),
    ],
)
def test_the_torch_fits_the_project_and_the_settings(tmp_path, requirement, settings, torch, cuda):
    made = plan(tmp_path, settings, kinds.torch_extension(requirement))
    assert {(job.torch, job.cuda) for job in made.jobs} == {(torch, cuda)}


def test_what_the_wheel_requires_bounds_it_too(tmp_path):
    files = kinds.torch_extension("torch", "dependencies = ['torch<2.12']")
    assert first_job(tmp_path, files=files).torch == "2.11"
    assert first_job(tmp_path, "dependencies = 'torch'", files).torch == newest_known()


def test_it_steps_back_a_little_for_the_projects_oldest_python(tmp_path):
    recent, old = (
        kinds.torch_extension("torch", f"requires-python = '>={v}'") for v in ("3.10", "3.8")
    )
    assert list(jobs(tmp_path, files=recent)) == [f"wheel_cp3{n}" for n in range(10, 15)]
    assert first_job(tmp_path, files=old).torch == newest_known()


def test_no_named_cell_is_dropped(tmp_path):
    made = plan(tmp_path, "python = ['3.8', '3.14']", EXTENSION)
    assert [(job.id, job.torch) for job in made.jobs] == [
        ("wheel_cp38", "2.4"),
        ("wheel_cp314", newest_known()),
    ]
    job = first_job(tmp_path, "python = '3.12'\ncuda = '12.5'", EXTENSION)
    assert (job.torch, job.cuda, job.requires) == (None, "12.5", ("torch==2.10",))
    assert job.frameworks == ("torch",)


def test_a_default_python_that_the_torch_lacks_is_built_only_if_it_is_named(tmp_path):
    assert "wheel_cp39" not in jobs(tmp_path, files=EXTENSION)
    assert first_job(tmp_path, files=EXTENSION, python="3.9").torch == "2.8"


def test_a_part_of_the_matrix_gets_the_torch_of_the_whole(tmp_path):
    assert first_job(tmp_path, "python = ['3.9', '3.12']", EXTENSION, python="3.12").torch == "2.8"


def test_one_torch_serves_both_processors(tmp_path):
    made = plan(tmp_path, f"platform = ['x86_64', '{ARM}']", EXTENSION, platform=(), python="3.10")
    assert [(job.torch, job.cuda) for job in made.jobs] == [("2.14", "13.0")] * 2


@pytest.mark.parametrize(
    "settings",
    [
        "torch = []",
        "before-build = 'pip install torch==2.4.1'",
        "requires = 'torch @ https://mirror.example/torch-2.4.1-py3-none-any.whl'",
        "env = { UV_EXTRA_INDEX_URL = 'https://mirror.example/nightly' }",
    ],
)
def test_a_torch_that_the_settings_bring_in_is_left_alone(tmp_path, settings):
    made = plan(tmp_path, settings, EXTENSION)
    assert [(job.torch, job.cuda) for job in made.jobs] == [(None, "12.8")] * 5


def test_an_extension_without_cuda_stays_on_the_cpu_with_pypis_torch(tmp_path):
    job = first_job(tmp_path, files={"setup.py": "from torch.utils import cpp_extension"})
    assert (job.torch, job.cuda, job.torch_index) == (newest_known(), "cpu", None)


def test_torchs_cmake_files_get_the_toolkit_and_the_library_that_they_want(tmp_path):
    files = kinds.scikit_build_core(cmake="project(demo CXX)\nfind_package(Torch REQUIRED)")
    del files["k.cu"]
    job = first_job(tmp_path, files=files)
    assert job.cuda == pypi_cuda(newest_known(), "x86_64") and "nvrtc" in job.cuda_libs
    assert "nvtx" not in job.cuda_libs
    assert "nvtx" in first_job(tmp_path / "old", 'torch = "2.4"', files).cuda_libs
    unused = EXTENSION | {"CMakeLists.txt": FINDS_TORCH}
    assert "nvrtc" not in first_job(tmp_path / "other", files=unused).cuda_libs


def test_only_an_extension_takes_cudas_libraries_from_torch(tmp_path):
    tool = kinds.scikit_build_core() | {"pyproject.toml": kinds.pyproject("x", "torch")}
    assert first_job(tmp_path / "a", files=EXTENSION).cuda_runtime == "torch"
    assert first_job(tmp_path / "b", files=tool).cuda_runtime == "pip"


def test_a_stage_that_needs_another_keeps_their_common_cuda(tmp_path):
    settings = "[stage.core]\ntag = 'py3-none'\n[stage.ops]\npath = 'ops'\nneeds = 'core'"
    found = jobs(tmp_path, settings, kinds.setuptools() | kinds.under("ops", EXTENSION))
    assert (found["ops_cp312"].torch, found["ops_cp312"].cuda) == ("2.11", "12.8")
