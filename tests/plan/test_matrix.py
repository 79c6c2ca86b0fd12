import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.toolkits import describe
from manyforge.frameworks.torch_builds import torch_index_for
from tests.helpers import make_job
from tests.plan.projects import ARM, X86, first_job, jobs, plan, refusal


def test_only_published_builds_of_torch_are_planned(tmp_path):
    matrix = """
        python = ["3.7", "3.8", "3.9", "3.10", "3.11"]
        torch = ["1.11.0", "1.12.0", "1.13.0", "2.0.0"]
        cuda = ["cu113", "cu115", "cu116", "cu117", "cu118"]
    """
    made = plan(tmp_path, matrix)
    assert (len(made.jobs), len(made.left_out)) == (34, 66)
    assert Counter(job.local_version for job in made.jobs) == {
        **dict.fromkeys(["pt111cu113", "pt111cu115", "pt112cu113", "pt112cu116"], 4),
        **dict.fromkeys(["pt113cu116", "pt113cu117"], 5),
        **dict.fromkeys(["pt20cu117", "pt20cu118"], 4),
    }
    assert all(dropped.cell.torch in dropped.reason for dropped in made.left_out)
    assert "from the image nvidia/cuda:11.3.1-devel-ubi8" in made.notices[0]
    assert plan(tmp_path, matrix, image="base:{cuda_version}").notices == ()


def test_torch_brings_its_cuda_label_runtime_and_headers(tmp_path):
    found = jobs(tmp_path, "torch = ['2.5.1', '2.8.0']", python="3.10")
    assert list(found) == ["wheel_cp310_pt25_cu124", "wheel_cp310_pt28_cu128"]
    job = found["wheel_cp310_pt25_cu124"]
    assert (job.local_version, job.cuda_runtime, job.frameworks) == (
        "pt25cu124",
        "torch",
        ("torch",),
    )
    assert job.cuda_libs == ("cublas-headers", "cusolver-headers", "cusparse-headers")
    assert job.torch_index is None


def test_builds_that_pypi_lacks_come_from_the_torch_index(tmp_path):
    matrix = "torch = '2.8.0'\ncuda = ['12.6', '12.8', 'cpu']\npython = '3.12'\n"
    indexes = [job.torch_index for job in plan(tmp_path, matrix).jobs]
    assert indexes == ["torch:cu126", None, "torch:cpu"]
    mirrored = first_job(tmp_path, matrix + "torch-index = 'http://localhost/{cuda}/'")
    assert mirrored.torch_index == "http://localhost/cu126/"


def test_torch_on_arm_has_its_own_builds(tmp_path):
    made = plan(tmp_path, "torch = ['2.8.0', '2.11.0']", platform=ARM, python="3.12")
    assert [(job.cuda, job.torch_index) for job in made.jobs] == [("cpu", None), ("13.0", None)]
    assert (
        torch_index_for(make_job(torch="2.11.0", cuda="12.8", platform=ARM).cell) == "torch:cu128"
    )


def test_a_patch_release_can_differ_from_its_minor_version(tmp_path):
    assert [job.torch for job in plan(tmp_path, torch="2.12.0,2.12.1", python="3.13t").jobs] == [
        "2.12.0"
    ]


def test_a_torch_newer_than_the_table_is_tried(tmp_path):
    made = plan(tmp_path, "torch = '3.1.0'\ncuda = '14.0'\ngpu-archs = '15.0'", python="3.16")
    assert made.jobs[0].torch_index == "torch:cu140"
    assert [notice.split(" is newer")[0] for notice in made.notices] == ["CUDA 14.0", "torch 3.1.0"]


def test_a_pair_can_be_added_to_the_table(tmp_path):
    matrix = "torch = '2.9.1'\ncuda = '12.4'\npython = ['3.9', '3.12']\n"
    assert "no known build for CUDA 12.4" in refusal(tmp_path, matrix)
    added = "extra-torch-builds = [{ torch = 2.9, cuda = 12.4 }]"
    assert list(jobs(tmp_path, matrix + added)) == ["wheel_cp312"]


def test_another_toolkit_compiles_under_the_label_of_the_cell(tmp_path):
    job = first_job(tmp_path, "torch = '2.5.1'\ntoolkit = '12.9'")
    assert (job.cuda, job.toolkit, job.local_version) == ("12.4", "12.9", "pt25cu124")
    assert job.gpu_archs == describe("12.4").usual_archs
    assert "another major version" in refusal(tmp_path, "cuda = 12.8\ntoolkit = 13.0")


def test_exclusions_drop_cells_with_a_reason(tmp_path):
    matrix = "torch = ['2.1.0', '2.10.0']\npython = ['3.10', '3.11']\n"
    made = plan(tmp_path, matrix + "exclude = { torch = 2.1, python = 3.10 }")
    assert [(dropped.cell.torch, dropped.cell.python) for dropped in made.left_out] == [
        ("2.1.0", "3.10")
    ]
    assert made.left_out[0].reason == "excluded: python 3.10, torch 2.1"
    assert "matches no cell" in plan(tmp_path, matrix + "exclude = { python = 3.9 }").notices[0]


def test_an_empty_selection_is_refused_with_its_reasons(tmp_path):
    message = refusal(tmp_path, "exclude = [{ cuda = '12.8' }]")
    assert "nothing to build" in message
    assert "excluded: cuda 12.8" in message


def test_an_override_changes_its_cells_alone(tmp_path):
    matrix = """
        torch = "2.8.0"
        cuda = ["12.8", "cpu"]
        gpu-archs = "9.0"
        env = { A = "top", B = "top" }
        [[override]]
        when = { cuda = "cpu" }
        env = { B = "cpu" }
    """
    gpu, cpu = plan(tmp_path, matrix, python="3.12").jobs
    assert (gpu.env, cpu.env) == ({"A": "top", "B": "top"}, {"A": "top", "B": "cpu"})
    assert (gpu.gpu_archs, gpu.gpu_archs_promised) == (("9.0",), True)
    assert (cpu.toolkit, cpu.cuda_libs, cpu.gpu_archs) == (None, (), ())
    assert (cpu.id, cpu.local_version) == ("wheel_cp312_cpu", "pt28cpu")


def test_a_tag_builds_once_for_each_torch_on_its_oldest_python(tmp_path):
    made = plan(tmp_path, "tag = 'abi3'\ntorch = ['2.8.0', '2.9.0']", python="3.14t,3.10,3.9,3.12")
    assert [(job.id, job.python, job.pythons) for job in made.jobs] == [
        ("wheel_pt28", "3.9", ("3.9", "3.10", "3.12")),
        ("wheel_pt29", "3.10", ("3.10", "3.12")),
    ]
    assert any("free-threaded" in dropped.reason for dropped in made.left_out)


def test_free_threaded_python_can_have_its_own_wheel_beside_abi3(tmp_path):
    matrix = "tag = 'abi3'\noverride = [{ when = { python = '3.14t' }, tag = '' }]"
    found = jobs(tmp_path, matrix, python="3.13,3.14,3.14t")
    assert {name: job.tag for name, job in found.items()} == {"wheel": "abi3", "wheel_cp314t": None}


def test_an_sdist_is_one_job_without_a_label(tmp_path):
    matrix = "build = 'sdist'\ntorch = ['2.8.0', '2.5.1']"
    (job,) = plan(tmp_path, matrix, platform=(X86, ARM)).jobs
    assert (job.id, job.python, job.local_version) == ("wheel", "3.9", "")


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ("cuda = ['12.4', '12.8']", 'local-version = "{cuda}"'),
        ("torch = '2.8.0'\ncuda = [12.6, 12.8]\nlocal-version = 'pt{torch}'", '"pt28"'),
        ("torch = ['2.5.0', '2.5.1']", "{torch_version}"),
        ("[stage.a]\n[stage.b]", "its own `path`"),
    ],
)
def test_two_jobs_with_one_file_name_are_refused(tmp_path, matrix, expected):
    message = refusal(tmp_path, matrix, only="*cp39*", python="3.9")
    assert "same file name" in message
    assert expected in message


def test_two_stages_may_build_one_folder_with_different_variables(tmp_path):
    matrix = "[stage.a]\nenv = { NAME = 'a' }\n[stage.b]\nenv = { NAME = 'b' }"
    assert list(jobs(tmp_path, matrix, python="3.9")) == ["a_cp39", "b_cp39"]


def test_two_jobs_with_one_id_are_refused(tmp_path):
    assert "the id a_cp38" in refusal(tmp_path, "[stage.a]\n[stage.a_cp38]\ntag = 'abi3'")


def test_ids_tell_patch_releases_and_platforms_apart(tmp_path):
    matrix = "torch = ['2.9.0', '2.9.1']\ncuda = 'cpu'\nlocal-version = '{torch_version}'"
    found = jobs(tmp_path, matrix, python="3.12", platform=(X86, ARM))
    assert list(found)[1:3] == ["wheel_cp312_pt291_x86_64", "wheel_cp312_pt290_aarch64"]


def test_what_the_toolkit_refuses_is_refused_when_planning(tmp_path):
    assert "CUDA 12.4 refuses GCC 14" in refusal(tmp_path, "cuda = 12.4\ngcc = 14")
    message = refusal(tmp_path, "cuda = 13.0\ngpu-archs = ['7.0+PTX', '9.0']")
    assert 'CUDA 13.0 cannot compile for the GPU architecture "7.0+PTX"' in message
    job = first_job(tmp_path, "cuda = 12.9\ngcc = 14\ngpu-archs = ['7.0+PTX', '10.0f']")
    assert (job.gcc, job.gpu_archs) == ("14", ("7.0+PTX", "10.0f"))


def test_each_toolkit_accepts_its_own_defaults():
    for toolkit in (f"{major}.{minor}" for major in range(10, 14) for minor in range(10)):
        facts = describe(toolkit)
        assert not Cuda(toolkit).gcc_refusal(Cuda(toolkit).default_gcc)
        assert {arch.removesuffix("+PTX") for arch in facts.usual_archs} <= set(facts.archs)
    assert [Cuda(version).default_gcc for version in ("12.1", "12.4", "12.8", "13.0")] == [
        "11",
        "11",
        "13",
        "13",
    ]


def _torches(count):
    return f"torch = {json.dumps([f'3.{minor}.0' for minor in range(count)])}\n"


def test_a_matrix_too_large_to_list_is_refused(tmp_path):
    assert "limit is 10,000 jobs" in refusal(tmp_path, _torches(5001), cuda="12.4,12.6,12.8,12.9")


@pytest.mark.slow
def test_the_limit_on_jobs_is_exact(tmp_path):
    assert len(plan(tmp_path, _torches(2000)).jobs) == 10_000
    assert "10,005 jobs" in refusal(tmp_path, _torches(2001))


def _some(*values):
    return st.lists(st.sampled_from(values), min_size=1, unique=True)


@settings(max_examples=20)
@given(_some("3.9", "3.13", "3.14t"), _some("2.4.0", "2.8.0", "2.11.0"), _some("12.4", "13.0"))
def test_each_cell_is_built_or_left_out_and_keeps_its_id(tmp_path_factory, python, torch, cuda):
    root = tmp_path_factory.mktemp("project")
    python, cuda = [*python, "3.12"], [*cuda, "cpu"]
    matrix = f"python = {python}\ntorch = {torch}\ncuda = {cuda}"
    made = plan(root, matrix)
    cells = [
        (item.cell.python, item.cell.torch, item.cell.accelerator.version)
        for item in made.jobs + made.left_out
    ]
    assert sorted(cells) == sorted((p, t, c) for p in python for t in torch for c in cuda)
    job = made.jobs[-1]
    assert plan(root, matrix, python=job.python, torch=job.torch, cuda=job.cuda).jobs == (job,)


@pytest.mark.parametrize(
    ("said", "pythons"),
    [
        ("'>=3.12'", "3.12 3.13 3.14"),
        ("'>= 3.10, <= 3.12, != 3.11'", "3.10 3.12"),
        ("['>3.12', '3.14t']", "3.13 3.14 3.14t"),
        ("'>=3.10.2,<3.12'", "3.10 3.11"),
        ("'==3.11.*'", "3.11"),
    ],
)
def test_python_takes_a_range(tmp_path, said, pythons):
    assert [job.python for job in plan(tmp_path, f"python = {said}").jobs] == pythons.split()


def test_a_range_works_in_a_flag_and_in_a_rule(tmp_path):
    made = plan(tmp_path, "exclude = { python = '>=3.13' }", python=(">=3.11", "<3.14", "3.13t"))
    assert [job.python for job in made.jobs] == ["3.11", "3.12"]


def test_a_faulty_range_is_refused(tmp_path):
    assert "holds no Python from 3.8 to 3.14" in refusal(tmp_path, "python = '>=4'")
    assert '"=>3.10" is not a range' in refusal(tmp_path, "python = '=>3.10'")


def test_dependencies_take_placeholders(tmp_path):
    settings = (
        "torch = '2.5.1'\ndependencies = ['cupy-cuda{cuda_major}x', 'torch~={torch_minor}.0']"
    )
    assert plan(tmp_path, settings).jobs[0].dependencies == ("cupy-cuda12x", "torch~=2.5.0")
    assert "is no placeholder" in refusal(tmp_path, "dependencies = 'a-{major}'")
    assert '"a cu128" is not one requirement' in refusal(tmp_path, "dependencies = 'a {cuda}'")


def test_what_cannot_be_cross_built_is_refused_or_announced(tmp_path):
    arm = {"platform": "aarch64", "python": "3.12"}
    for said, words in (
        ("cuda = '11.8'", "CUDA 11.8 cannot be cross-built"),
        ("image = 'base'", "cannot start from an `image`"),
        ("cuda-libs = 'cublas-static'", "cannot link cublas-static"),
    ):
        assert words in refusal(tmp_path, f"{said}\ncross = true", **arm)
        assert any(words in notice for notice in plan(tmp_path, said, **arm).notices)
    both = plan(tmp_path, "cross = true", platform=("x86_64", "aarch64"), python="3.12")
    assert [job.whole.build.image.built_on.arch for job in both.jobs] == ["x86_64"] * 2
