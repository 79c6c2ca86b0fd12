"""Cells for ROCm and XPU, beside those of CUDA."""

import pytest

from manyforge.accelerators import accelerator_of, accelerator_of_torch, rocm, rules_out, xpu
from manyforge.model.accelerator import NoGpu
from manyforge.model.expected import DEFAULT_MAX_SIZE
from manyforge.plan.stored_job import stored_job
from tests.helpers import write_files
from tests.plan.projects import ARM, first_job, jobs, plan, refusal

ALL = 'python = "3.12"\ncuda = "12.8"\nrocm = "6.3"\nxpu = "2025.3"\n'


def test_each_has_its_label_its_own_gpus_and_its_image(tmp_path):
    found = jobs(tmp_path, ALL + 'gpu-archs = "9.0, GFX942:xnack-, intel_gpu_pvc, bmg"')
    assert {id: (job.local_version, job.gpu_archs, job.image) for id, job in found.items()} == {
        "wheel_cp312_cu128": ("", ("9.0",), None),
        "wheel_cp312_rocm6.3": ("rocm6.3", ("gfx942",), "rocm/dev-almalinux-8:6.3-complete"),
        "wheel_cp312_xpu2025.3": ("xpu2025.3", ("pvc", "bmg-g21"), None),
    }


@pytest.mark.parametrize(
    ("settings", "flags", "expected"),
    [
        ('rocm = [6.3, "ROCm 6.4.0", "6.2.4"]', {}, ["rocm6.3", "rocm6.4", "rocm6.2.4"]),
        (ALL, {"cuda": "13.0"}, ["13.0"]),
        (ALL, {"xpu": "2025.3.2", "rocm": "7.0"}, ["rocm7.0", "xpu2025.3"]),
        (ALL + 'exclude = { rocm = "6.3" }', {}, ["12.8", "xpu2025.3"]),
        (ALL + '[stage.wheel]\nrocm = "6.3"', {}, ["rocm6.3"]),
    ],
)
def test_the_three_keys_are_one_axis(tmp_path, settings, flags, expected):
    assert [job.cuda for job in plan(tmp_path, settings, python="3.12", **flags).jobs] == expected


def test_an_override_reaches_one_vendor(tmp_path):
    override = (
        "[[override]]\nwhen.rocm = '6.3'\nenv.FOR = '{accelerator} {cuda_version} {gpu_archs}'"
    )
    found = plan(tmp_path, f"{ALL}gpu-archs = 'gfx90a gfx942'\n{override}")
    assert [job.env for job in found.jobs] == [{}, {"FOR": "rocm6.3 6.3 gfx90a;gfx942"}, {}]
    assert "`gpu-archs` names no GPU for CUDA 12.8, which gets its usual ones." in found.notices
    assert [job.checks.gpu_archs for job in found.jobs] == [(), ("gfx90a", "gfx942"), ()]


def test_torch_comes_from_the_vendors_part_of_its_index(tmp_path):
    made = plan(tmp_path, ALL + 'torch = ["2.8.0", "2.10.0"]')
    assert [(job.local_version, job.torch_index) for job in made.jobs] == [
        ("pt28cu128", None),
        ("pt28rocm6.3", "torch:rocm6.3"),
        ("pt210cu128", None),
        ("pt210xpu2025.3", "torch:xpu"),
    ]
    assert [left.reason for left in made.left_out] == [
        "torch 2.8.0 has no known build for XPU 2025.3, only 2025.1",
        "torch 2.10.0 has no known build for ROCm 6.3, only 7.0, 7.1",
    ]
    added = "rocm = 6.9\ntorch = '2.8'\nextra-torch-builds = { torch = '2.8', rocm = 6.9 }"
    assert first_job(tmp_path, added).torch_index == "torch:rocm6.9"


def test_a_guessed_torch_is_one_that_has_that_build(tmp_path):
    files = {"setup.py": "from torch.utils.cpp_extension import CUDAExtension", "k.cu": ""}
    job = first_job(tmp_path, 'rocm = "6.3"', files, python="3.12")
    assert (job.torch, job.local_version, job.checks.needs_device_code) == ("2.9", "rocm6.3", True)


def test_only_rocm_has_no_size_ceiling_unless_one_is_set(tmp_path):
    over = [job.checks.max_size > DEFAULT_MAX_SIZE for job in plan(tmp_path, ALL).jobs]
    assert over == [False, True, False]
    assert first_job(tmp_path, "rocm = 6.3\nmax-size = '1MB'").checks.max_size == 10**6


def test_a_combined_wheel_is_tried_with_each_vendors_libraries(tmp_path):
    (job,) = plan(tmp_path, ALL + "combine = true\nimage-mirror = 'hub.example'").jobs
    assert (job.id, job.local_version, job.cuda) == ("wheel_cp312", "", "12.8")
    for spec in (job.whole.validation, stored_job(job.whole).validation):
        assert [(group.runtime.toolkit.title, group.runtime.base) for group in spec.groups()] == [
            ("ROCm 6.3", "hub.example/rocm/dev-almalinux-8:6.3-complete"),
            ("XPU 2025.3", None),
            ("CUDA 12.8", None),
        ]
    sonames = ["libcudart.so.12", "libamdhip64.so.6", "libamdhip64.so.7", "libsycl.so.8", "libm.so"]
    assert [rules_out(accelerator_of("rocm6.3"), soname) for soname in sonames] == [1, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("settings", "flags", "words"),
    [
        ("rocm = 6.3", {"platform": (ARM,)}, "ROCm 6.3 exists only for x86_64"),
        ("xpu = 2025.3\ncuda-runtime = 'bundle'", {}, 'cannot have cuda-runtime = "bundle"'),
        ("rocm = 6.3\nwheel-variants = true", {}, "knows only NVIDIA's GPUs"),
        ("cuda = 'rocm6.3'", {}, 'write rocm = "6.3"'),
        ("rocm = 12.4", {}, 'rocm: "12.4" is not a ROCm version'),
        ("", {"xpu": "6.3"}, '--xpu: "6.3" is not a oneAPI version'),
        ("gpu-archs = 'mi300'", {}, 'AMD\'s as "gfx942"'),
    ],
)
def test_what_cannot_be_built_is_refused(tmp_path, settings, flags, words):
    assert words in refusal(tmp_path, settings, **flags)


@pytest.mark.parametrize(
    ("facts", "title"),
    [
        ({"cuda": None, "hip": "6.3.42131-fa1d09cbd"}, "ROCm 6.3"),
        ({"cuda": None, "xpu": "20250302"}, "XPU 2025.3"),
        ({"cuda": "12.8", "hip": None, "xpu": None}, "CUDA 12.8"),
    ],
)
def test_torch_says_what_it_was_built_for(facts, title):
    assert accelerator_of_torch(facts).title == title


def test_gpus_are_found_in_the_kernels_lists(tmp_path, monkeypatch):
    for module in (rocm, xpu):
        monkeypatch.setattr(module, "GPU_NODES", tmp_path)
    amd, intel = map(accelerator_of, ("rocm6.3", "xpu2025.3"))
    others = {"0/properties": "gfx_target_version 0\n", "renderD128/device/vendor": "0x1002\n"}
    write_files(tmp_path, others)
    for vendor in (amd, intel):
        with pytest.raises(NoGpu):
            vendor.find_gpu()
    write_files(tmp_path, {"1/properties": "gfx_target_version 90010\n"})
    write_files(tmp_path / "renderD129/device", {"vendor": "0x8086\n", "device": "0x0bd5\n"})
    assert (amd.find_gpu(), intel.find_gpu()) == ("gfx90a", "Intel GPU 0x0bd5")
