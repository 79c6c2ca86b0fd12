"""CUDA 11, on a stand-in for NVIDIA's image: Debian's nvcc 11.8, laid out as NVIDIA's is."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from manyforge.images.archives import TarEntry
from tests.images.conftest import entries_of
from tests.install_tools import TOOLS, unpack_from_debian
from tests.run.projects import CMAKE_CUDA, example, jobs_of, project, run

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]

PACKAGES = "nvidia-cuda-toolkit nvidia-cuda-dev libcudart11.0 libthrust-dev libcub-dev libcu++-dev"
PLACES = {
    "bin": "bin/{cudafe++,cuobjdump,fatbinary,nvlink,ptxas} lib/nvidia-cuda-toolkit/bin/{crt,nvcc}",
    "nvvm": "lib/nvidia-cuda-toolkit/libdevice",
    "nvvm/bin": "lib/nvidia-cuda-toolkit/bin/cicc",
    ".": "include",
    "lib64": "lib/x86_64-linux-gnu/lib{cudadevrt,cudart,culibos}*",
    "lib64/stubs": "lib/x86_64-linux-gnu/stubs/libcuda.so",
}
PROFILE = """\
TOP = $(_HERE_)/..
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(TOP)/nvvm/bin:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64/stubs" "-L$(TOP)/lib64"
"""


def debians_toolkit():
    """Kept in `.tools`, since it comes from 0.9 GB of packages."""
    toolkit = TOOLS / "cuda-11.8"
    if not toolkit.exists():
        with tempfile.TemporaryDirectory() as folder:
            unpack_from_debian(folder, *PACKAGES.split(), non_free=True)
            laid_out = Path(folder, "cuda")
            for place, patterns in PLACES.items():
                script = f'mkdir -p "$1" && cp -a {patterns} "$1"'
                command = ["bash", "-c", script, "-", laid_out / place]
                subprocess.run(command, cwd=Path(folder, "usr"), check=True)
            (laid_out / "bin/nvcc.profile").write_text(PROFILE)
            shutil.move(laid_out, toolkit)
    yield from entries_of(toolkit, "usr/local/cuda-11.8")
    yield TarEntry("usr/local/cuda", link="cuda-11.8")


@pytest.fixture(scope="module")
def mirror(vendors_image):
    with vendors_image("nvidia/cuda:11.8.0-devel-ubi8", debians_toolkit()) as mirror:
        yield mirror


def test_a_cuda_11_project_needs_no_image_of_its_own(tmp_path, mirror):
    cell = 'cuda = "11.8"\npython = "3.11"\ngpu-archs = ["3.7", "9.0"]\n'
    run(project(tmp_path, CMAKE_CUDA, f'image-mirror = "{mirror}"', cell=cell))
    (job,) = jobs_of(tmp_path).values()
    assert job["provenance"]["tools"]["nvcc"].startswith("11.8")
    assert job["provenance"]["tools"]["base"].startswith(f"{mirror}/nvidia/cuda:11.8.0")
    assert job["reports"][0]["gpu_archs"] == ["3.7", "9.0"]


def test_an_extension_for_an_old_torch_shares_its_kernel_between_pythons(tmp_path, mirror):
    folder = example("torch-extension", tmp_path / "project")
    settings = folder / "manyforge.toml"
    settings.write_text(f'toolkit = "11.8"\nimage-mirror = "{mirror}"\n{settings.read_text()}')
    cell = ("--torch", "2.0.1", "--cuda", "11.7", "--python", "3.10,3.11", "--gpu-archs", "8.6+PTX")
    run(folder, *cell)
    jobs = jobs_of(folder).values()
    assert sorted(job["compiles"]["shared"] for job in jobs) == [0, 1]
    for job in jobs:
        (trial,) = job["trials"]
        assert trial["status"] == "passed" and trial["versions"]["torch"].startswith("2.0.1")
