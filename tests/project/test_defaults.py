"""The torch, the toolkit and the libraries that a project gets when its settings name none."""

import pytest

from manyforge.frameworks.torch_builds import newest_known
from tests.plan.projects import ARM, X86, first_job, plan
from tests.project import kinds

FINDS_TORCH = kinds.CUDA_CMAKE + "find_package(Torch REQUIRED)\n"


def extension(code):
    head = f"from torch.utils.cpp_extension import CUDAExtension\n{code}"
    return kinds.setuptools(head) | {"k.cu": kinds.TORCH_KERNEL}


def with_cmake(lines):
    return kinds.scikit_build_core(cmake=FINDS_TORCH + lines) | {"k.cu": kinds.TORCH_KERNEL}


CXX17 = extension("FLAGS = ['-O3', '-std=c++17']")


@pytest.mark.parametrize(
    ("files", "torch"),
    [
        (CXX17, "2.13"),
        (extension("STD = 'c++17'\nFLAGS = [f'-std={STD}']"), "2.13"),
        (extension("F = '-std=c++20' if torch.version.hip else '-std=c++17'"), "2.13"),
        (extension("F = '-std=c++17' if NEW else '-std=c++14'"), "2.13"),
        (with_cmake("set(CMAKE_CXX_STANDARD 17)"), "2.13"),
        (extension("FLAGS = ['-std=c++14']"), "2.0"),
        (extension("FLAGS = ['-std=c++14']") | {"k.cu": kinds.KERNEL}, newest_known()),
        (extension("FLAGS = ['-std=c++20', '/std:c++17']  # -std=c++17"), newest_known()),
        (extension("F = 'c++20' if TORCH_VERSION >= (2, 14) else 'c++17'"), newest_known()),
        (CXX17 | {"pyproject.toml": kinds.pyproject("x", "torch>=2.15")}, newest_known()),
        (CXX17 | {"manyforge.toml": "before-build = 'sed -i s/++17/++20/ *.py'"}, newest_known()),
    ],
)
def test_the_torch_is_the_newest_that_the_projects_standard_can_compile(tmp_path, files, torch):
    assert {job.torch for job in plan(tmp_path, files=files).jobs} == {torch}


OLD_DISPATCH = 'AT_DISPATCH_FLOATING_TYPES_AND(at::kHalf,\n  grads[0].type(), "f", [] {});\n'


@pytest.mark.parametrize(
    ("code", "torch"),
    [
        (OLD_DISPATCH, "2.5"),
        ("#include <ATen/NamedTensorUtils.h>\n", "2.12"),
        (f"bool a = x.is_variable();\n{OLD_DISPATCH}", "2.5"),
        ("bool a = x.is_variable();\n", "2.13"),
        (OLD_DISPATCH.replace("type()", "scalar_type()"), newest_known()),
        (OLD_DISPATCH.replace("type()", "type().scalarType()"), newest_known()),
        (f"/* {OLD_DISPATCH} */", newest_known()),
        (f"#if TORCH_VERSION_MAJOR < 2\n{OLD_DISPATCH}#endif\n", newest_known()),
    ],
)
def test_the_torch_is_the_newest_that_has_what_the_code_uses(tmp_path, code, torch):
    files = extension("") | {"k.cu": kinds.TORCH_KERNEL + code, "tests/old.cu": OLD_DISPATCH}
    assert {job.torch for job in plan(tmp_path, files=files).jobs} == {torch}


@pytest.mark.parametrize(
    ("files", "torch"),
    [
        ({"mylib/ops.py": "@torch.jit.script\ndef f(): ..."}, "2.15"),
        ({"mylib/ops.py": "from torch.jit import Final, trace"}, "2.15"),
        ({"mylib/ops.py": "torch.jit.is_scripting()  # torch.jit.script"}, newest_known()),
        ({"tests/test_ops.py": "torch.jit.script(f)"}, newest_known()),
    ],
)
def test_the_torch_has_what_the_modules_use(tmp_path, files, torch):
    assert {job.torch for job in plan(tmp_path, files=extension("") | files).jobs} == {torch}


VOLTA = "FLAGS = ['-gencode', 'arch=compute_70,code=sm_70']"


@pytest.mark.parametrize(
    ("code", "settings", "torch"),
    [
        (VOLTA, "", "2.10"),
        (VOLTA, "force-gpu-archs = true", newest_known()),
        (f"if OLD_CUDA: {VOLTA}", "", newest_known()),
        (VOLTA.replace("70", "75"), "", newest_known()),
    ],
)
def test_the_torch_comes_with_a_cuda_for_the_projects_own_archs(tmp_path, code, settings, torch):
    assert {job.torch for job in plan(tmp_path, settings, extension(code)).jobs} == {torch}


def test_a_limit_that_no_torch_of_this_python_keeps_leaves_the_others_in_force(tmp_path):
    files = extension("F = ['-std=c++14']") | {"k.cu": f"{kinds.TORCH_KERNEL}\n{OLD_DISPATCH}"}
    made = plan(tmp_path, "python = '3.12'", files)
    (guess,) = [found for found in made.guesses if "torch" in found.settings]
    assert (guess.settings["torch"], guess.file) == ("2.5", "k.cu")
    assert "dispatches on a tensor's type()" in guess.reason


def test_the_plan_names_the_line_that_rules_out_the_newest_torch(tmp_path):
    (guess,) = [found for found in plan(tmp_path, files=CXX17).guesses if "torch" in found.settings]
    assert (guess.file, guess.line) == ("setup.py", 3)
    assert "compiles as C++17" in guess.reason


@pytest.mark.parametrize(
    ("requirements", "cuda"),
    [
        (["cupy-cuda13x"], "13.0"),
        (["nvidia-cudnn-cu13", "numpy"], "13.0"),
        (["jax[cuda13-local]"], "13.0"),
        (["cuda-python>=13"], "13.0"),
        (["nvidia-cublas~=13.1"], "13.0"),
        (["cupy-cuda11x"], "11.8"),
        (["cuda-bindings>=12.6"], "12.8"),
        (["cupy-cuda12x; python_version < '3.9'", "cupy-cuda13x"], "12.8"),
    ],
)
def test_a_major_version_in_the_dependencies_decides_the_toolkit(tmp_path, requirements, cuda):
    files = kinds.scikit_build_core(f"dependencies = {requirements}")
    made = plan(tmp_path, files=files)
    assert made.jobs[0].cuda == cuda
    assert any("this requirement" in guess.reason for guess in made.guesses) == (cuda != "12.8")
    assert first_job(tmp_path, "cuda = '12.6'", files).cuda == "12.6"


@pytest.mark.parametrize(
    ("requirement", "settings", "torch"),
    [("torch", "", "2.10"), ("torch==2.11.*", "", "2.11"), ("torch", "torch = '2.11'", "2.11")],
)
def test_the_torch_follows_that_major_version(tmp_path, requirement, settings, torch):
    files = kinds.torch_extension(requirement, "dependencies = ['cupy-cuda12x']")
    job = first_job(tmp_path, settings, files)
    assert (job.torch, job.cuda) == (torch, "12.8")


@pytest.mark.parametrize(
    "files",
    [
        kinds.setuptools("E = dict(libraries=[\n'cublas',\n'm', 'cufft'], extras=['nccl'])"),
        kinds.setuptools("libs = ['cublasLt']\nlibs.append('cufft')  # libraries=['nccl']"),
        kinds.setuptools("import ext") | {"ext.py": "ARGS = ['-lcublas', '-lcufft', '-lcudart']"},
        kinds.scikit_build(kinds.CUDA_CMAKE + "target_link_libraries(a PRIVATE cublas cufft)"),
    ],
)
def test_a_library_that_is_linked_by_name_is_installed(tmp_path, files):
    assert first_job(tmp_path, files=files).cuda_libs == ("cublas", "cufft")


VENDORED = {
    "third_party/dnn/conv.cu": "#include <cudnn.h>",
    "third_party/dnn/include/dnn/fft.h": "#include <cufft.h>",
    "third_party/other/ring.cu": "#include <nccl.h>",
}


@pytest.mark.parametrize(
    ("line", "source", "libraries"),
    [
        ("", "", ()),
        ("INCLUDES = ['third_party/dnn/include']", "#include <dnn/fft.h>", ("cufft",)),
        ("SOURCES = [ROOT / 'third_party' / 'dnn' / 'conv.cu']", "", ("cudnn", "cufft")),
        ("SOURCES = glob('third_party/*/*.cu')", "", ("cudnn", "cufft", "nccl")),
    ],
)
def test_a_vendored_folder_counts_as_far_as_the_build_uses_it(tmp_path, line, source, libraries):
    files = kinds.setuptools(line) | VENDORED | {"k.cu": source}
    assert first_job(tmp_path, files=files).cuda_libs == libraries


def test_a_library_in_an_sdist_is_known_by_its_shape(tmp_path):
    files = kinds.setuptools("INCLUDES = ['csrc/dnn/include']")
    files |= {"csrc/dnn/include/dnn/a.h": "", "csrc/dnn/tools/profile.cu": "#include <cudnn.h>"}
    assert first_job(tmp_path, files=files).cuda_libs == ()


@pytest.mark.parametrize(("line", "libraries"), [("", ()), ("A = 'csrc/dense/a.cu'", ("cublas",))])
def test_another_package_counts_only_if_the_build_names_it(tmp_path, line, libraries):
    other = {
        "csrc/dense/setup.py": "libraries = ['curand']",
        "csrc/dense/a.cu": "#include <cublas.h>",
    }
    found = first_job(tmp_path, files=kinds.setuptools(line) | other).cuda_libs
    assert found[:1] == libraries


def test_vendored_kernels_that_nothing_compiles_bring_no_toolkit(tmp_path):
    files = {"setup.py": "", "a.c": "", **VENDORED}
    assert first_job(tmp_path, files=files).cuda == "cpu"
    assert first_job(tmp_path, files=files | {"a.c": "#include <dnn/fft.h>"}).cuda == "12.8"


def test_a_stages_other_platform_is_named_with_the_line_that_builds_it(tmp_path):
    stage = f"[stage.core]\nplatform = ['{X86}', '{ARM}']"
    made = plan(tmp_path, stage, platform=(), python="3.12")
    (notice,) = [notice for notice in made.notices if "also names" in notice]
    pasted = plan(tmp_path, f"{notice.split('`')[1]}\n{stage}", platform=(), python="3.12")
    assert {job.platform for job in pasted.jobs} == {X86, ARM}
    assert not any("also names" in notice for notice in pasted.notices)


@pytest.mark.parametrize(
    ("flags", "torch"),
    [("{'cxx': [], 'nvcc': ['-arch=sm_70']}", "2.10"), ("{12: ['-arch=sm_70']}", newest_known())],
)
def test_an_old_architecture_counts_among_nvccs_flags_but_not_in_a_table(tmp_path, flags, torch):
    assert first_job(tmp_path, files=extension(f"FLAGS = {flags}")).torch == torch
