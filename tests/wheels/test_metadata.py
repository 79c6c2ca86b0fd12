import pytest

from manyforge.accelerators import is_driver
from manyforge.accelerators.cuda import Cuda
from manyforge.accelerators.cuda.libraries import CUDA_LIBS, LIBRARIES, cuda_major_of, library_name
from manyforge.errors import ForgeError, UsageError
from manyforge.frameworks import framework_of
from manyforge.wheels.dist_info import Headers
from manyforge.wheels.names import labelled
from manyforge.wheels.policy import policy_of
from manyforge.wheels.requirements import with_torch, with_vendor_packages


@pytest.mark.parametrize(
    ("version", "label", "result"),
    [
        ("1.0", "CU124", "1.0+cu124"),
        ("1.0+cu124", "cu124", "1.0+cu124"),
        ("1.0+g1a2b", "pt25-cu124", "1.0+g1a2b.pt25.cu124"),
        ("1.0+g1a2b.cu124.d2026", "cu124", "1.0+g1a2b.cu124.d2026"),
        ("1.0+cu124", "cu12", "1.0+cu124.cu12"),
        ("v1.0-RC1", "", "1.0rc1"),
    ],
)
def test_a_label_is_applied_once_and_normalised(version, label, result):
    assert labelled(version, label) == result


def test_a_label_that_no_installer_accepts_is_refused():
    with pytest.raises(UsageError, match='"cu 12/4"'):
        labelled("1.0", "cu 12/4")


def test_editing_a_header_leaves_every_other_byte():
    before = b"License: a\r\n  \r\n  Version: b\r\nVersion: 1\r\nX: \xff\r\n\r\nVersion: 1\r\n"
    after = before.replace(b"Version: 1\r\n", b"Version: 2\n", 1)
    assert bytes(Headers.parse(before).with_values("Version", ["2"])) == after


@pytest.mark.parametrize(
    ("own", "stable", "result"),
    [
        ([], False, ["torch==2.5.*"]),
        (
            ["Torch[opt] >=2.5.1", "torchvision"],
            False,
            ["torchvision", "torch[opt]==2.5.*,>=2.5.1"],
        ),
        (['torch>=3; extra == "new"'], False, ['torch>=3; extra == "new"', "torch==2.5.*"]),
        (["torch==2.5.1+cu124"], False, ["torch==2.5.*,==2.5.1+cu124"]),
        (["torch<3"], True, ["torch<3,>=2.5"]),
    ],
)
def test_the_torch_requirement_is_narrowed_to_the_build(own, stable, result):
    assert list(with_torch(own, "2.5.1", stable_abi=stable)) == result


def test_a_project_that_rules_out_the_jobs_torch_fails():
    with pytest.raises(ForgeError, match=r'"torch<2.5".* 2.5.1'):
        with_torch(["torch<2.5"], "2.5.1", stable_abi=False)


def test_a_projects_own_requirement_on_a_cuda_library_stands():
    own = ["nvidia_cublas_cu12==12.4.5.8"]
    sonames = ["libcublas.so.12", "libcublasLt.so.12", "libcufft.so.11"]
    assert with_vendor_packages(own, filter(None, map(Cuda("12.4").library, sonames))) == (
        *own,
        "nvidia-cufft-cu12>=11,<12",
    )


def test_libraries_are_known_under_any_version_and_hashed_name():
    assert library_name("libcublasLt-0a1b2c3d.so.14.1") == "cublas"
    assert is_driver("libcuda-0a1b2c3d.so.550.54") and is_driver("libnvidia-ml.so.1")
    assert framework_of("libtorch_cuda-0a1b2c3d.so")
    assert not (is_driver("libcudart.so.12") or framework_of("libtorchaudio.so"))
    assert [cuda_major_of(soname) for soname in ("libcudart.so.11.0", "libcufft.so.11")] == [
        11,
        None,
    ]


def test_a_glibc_version_without_a_policy_of_its_own_is_still_the_ceiling():
    policy = policy_of("manylinux_2_25_aarch64")
    assert policy.allows_version("GLIBC_2.25")
    assert not policy.allows_version("GLIBC_2.26")
    assert policy_of("linux_x86_64") is None


def test_the_libraries_that_cures_send_to_cuda_libs_are_those_that_it_takes():
    assert LIBRARIES.keys() - CUDA_LIBS == {"nvfatbin", "cusparselt", "nvshmem", "cutensor"}


@pytest.mark.parametrize(
    ("cuda", "sonames", "own", "added"),
    [
        ("12.4", ["libnvToolsExt.so.1"], [], "nvidia-nvtx-cu12<12.9"),
        ("12.9", ["libnvtx3interop.so.1"], [], "nvidia-nvtx-cu12>=12.9"),
        ("11.8", ["libcupti.so.11.8"], [], "nvidia-cuda-cupti-cu11==11.8.*"),
        ("13.0", ["libnvrtc-builtins.so.13.0"], [], "nvidia-cuda-nvrtc==13.0.*"),
        (
            "12.4",
            ["libnvrtc-builtins.so.12.4", "libnvrtc.so.12"],
            ["nvidia-cuda-nvrtc-cu12"],
            "nvidia-cuda-nvrtc-cu12>=12.4,==12.4.*,<13",
        ),
    ],
)
def test_a_requirement_admits_only_the_releases_that_hold_the_soname(cuda, sonames, own, added):
    assert with_vendor_packages(own, map(Cuda(cuda).library, sonames)) == (*own, added)
