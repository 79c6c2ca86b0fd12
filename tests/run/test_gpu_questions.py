"""Builds that ask for a GPU, or name their own architectures."""

import pytest

from tests.run.projects import KERNEL, jobs_of, log_of, paste_advice, project, run, under

pytestmark = pytest.mark.docker

CELL = 'cuda = "12.4"\npython = "3.11"\ngpu-archs = ["8.0", "9.0"]\n'
# As torch without a GPU. It asks itself, too, and must then hear the truth.
TORCH = {
    "torch/__init__.py": "from . import cuda\ndef uses_gpu(): return cuda.is_available()\n",
    "torch/cuda.py": """
        def is_available(): return False
        def device_count(): return 0
        def get_device_capability(device=None): raise RuntimeError("Found no NVIDIA driver")
    """,
}
SETUP = """
import os, subprocess, sys
from setuptools import Distribution, setup
sys.path.append("/project/vendor")
torch = __import__("tor" + "ch")  # a plain import would have the real one installed
assert not torch.uses_gpu()
cuda = torch.cuda
archs = ARCHS
if archs and "bdist_wheel" in sys.argv:
    flags = ["-gencode=arch=compute_%d%d,code=sm_%d%d" % (arch * 2) for arch in archs]
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", "k.cu", "-o", "demo/libk.so", *flags]
    subprocess.run(command, check=True)
class Native(Distribution):
    def has_ext_modules(self): return True
setup(name="NAME", version="1", packages=["demo"], package_data={"": ["*.so"]}, distclass=Native)
"""
ASKS = {
    "each": "[cuda.get_device_capability(one) for one in range(cuda.device_count())]",
    "first": "[cuda.get_device_capability()] if cuda.is_available() else []",
    "fine": "[cuda.get_device_capability()] if cuda.is_available() else [(8, 0), (9, 0)]",
}


def demo(root, *names, settings=""):
    files = under("vendor", TORCH)
    for name in names:
        setup = SETUP.replace("ARCHS", ASKS[name]).replace("NAME", name)
        files |= under(name, {"setup.py": setup, "k.cu": KERNEL, "demo/__init__.py": ""})
        settings += f'[stage.{name}]\npath = "{name}"\n'
    return project(root, files, settings, cell=CELL)


def archs_of(job):
    return job["reports"][0]["gpu_archs"]


def test_questions_are_answered_from_the_cell_and_the_wheel_is_held_to_it(tmp_path):
    folder = demo(tmp_path, "each", "first")
    done = run(folder, "--no-validate", expect=1)
    jobs = jobs_of(folder)
    assert archs_of(jobs["each_cp311"]) == ["8.0", "9.0"]
    assert "nvcc compiles" not in log_of(folder, "each_cp311")
    assert "first_cp311: nvcc compiles k.cu for sm_80, but `gpu-archs` is 8.0, 9.0" in done.stderr
    assert "no code that runs on 9.0" in jobs["first_cp311"]["failure"]["excerpt"]

    paste_advice(folder, "first_cp311")
    run(folder, "--no-validate", "--only", "first_*")
    assert archs_of(jobs_of(folder)["first_cp311"]) == ["8.0", "9.0"]


@pytest.mark.exhaustive
def test_a_build_that_is_right_without_a_gpu_gives_the_same_wheel(tmp_path):
    folder = demo(tmp_path / "project", "fine")
    assert "repeated without one" in run(folder, "--no-validate").stderr
    (tmp_path / "off.toml").write_text(
        "pretend-gpu = false\n" + (folder / "manyforge.toml").read_text()
    )
    run(folder, "--no-validate", "--config", tmp_path / "off.toml", "--output", tmp_path / "off")
    plain, pretended = jobs_of(tmp_path, "off")["fine_cp311"], jobs_of(folder)["fine_cp311"]
    assert archs_of(pretended) == ["8.0", "9.0"]
    assert (plain["artifacts"], plain["warnings"]) == (pretended["artifacts"], [])


REAL_TORCH = """
    import os, torch
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension
    del os.environ["TORCH_CUDA_ARCH_LIST"]
    assert torch.cuda.is_available() and torch.cuda.get_device_properties("cuda:1").major == 9
    assert torch.cuda.get_device_capability(torch.device("cuda")) == (8, 0)
    setup(
        name="demo",
        version="1",
        ext_modules=[CUDAExtension("libdemo", ["k.cu"])],
        cmdclass={"build_ext": BuildExtension},
    )
"""


@pytest.mark.exhaustive
def test_torchs_own_builder_finds_the_cells_gpus(tmp_path):
    cell = 'cuda = "13.0"\npython = "3.12"\ntorch = "2.11"\ngpu-archs = ["8.0", "9.0"]\n'
    folder = project(tmp_path, {"setup.py": REAL_TORCH, "k.cu": KERNEL}, cell=cell)
    assert "repeated" not in run(folder, "--no-validate").stderr
    (job,) = jobs_of(folder).values()
    assert archs_of(job) == ["8.0", "9.0"]
