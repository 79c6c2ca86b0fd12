"""What the tables say of AMD's, NVIDIA's and torch's releases."""

import pytest

from manyforge.accelerators import accelerator_of
from manyforge.errors import UsageError
from manyforge.frameworks.torch_builds import release
from tests.plan.projects import first_job


@pytest.mark.parametrize(
    ("rocm", "newer"),
    [("6.3", set()), ("6.4.4", {"gfx1201"}), ("7.2", {"gfx950", "gfx1151", "gfx1201"})],
)
def test_each_rocm_gets_the_gpus_of_its_day(tmp_path, rocm, newer):
    targets = set(first_job(tmp_path, f'rocm = "{rocm}"').gpu_archs)
    assert targets & {"gfx90a", "gfx950", "gfx1151", "gfx1201"} == {"gfx90a", *newer}


def test_a_rocm_without_an_image_of_amds_needs_ones_own(tmp_path):
    with pytest.raises(UsageError, match=r"no image of ROCm 7\.14; set `image`"):
        first_job(tmp_path, 'rocm = "7.14"')
    assert first_job(tmp_path, 'rocm = "7.14"\nimage = "own:1"').image == "own:1"


@pytest.mark.parametrize(
    ("rocm", "torch", "label"), [("6.4.4", "2.9", "rocm6.4"), ("6.2", "2.6", "rocm6.2.4")]
)
def test_torchs_build_for_rocm_serves_every_patch(tmp_path, rocm, torch, label):
    job = first_job(tmp_path, f'rocm = "{rocm}"\ntorch = "{torch}"\npython = "3.12"')
    assert job.torch_index == f"torch:{label}"


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_torch_has_builds_for_cuda_12_9_up_to_2_13(arch):
    having = [minor for minor in range(7, 15) if release(f"2.{minor}.1", arch).build_for("12.9")]
    assert having == list(range(8, 14))


def test_an_nvcc_that_fails_on_gcc_11_gets_10():
    defaults = [accelerator_of(f"11.{minor}").default_gcc for minor in range(3, 9)]
    assert defaults == ["9", "10", "10", "10", "11", "11"]
