"""One plan holds both baselines, and each wheel's tag is true."""

import re

import pytest

from tests.helpers import manyforge
from tests.run.projects import CMAKE_CUDA, KERNEL, jobs_of, member, project, run

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]

THREADED = """
    #include <sstream>
    #include <thread>
    extern "C" void later(float *x) {
        std::ostringstream text;
        std::thread([&] { text << *x; }).join();
    }
"""


def newest(family, binary):
    return max(map(int, re.findall(family + rb"\.(\d+)", binary)))


def test_each_wheel_needs_what_its_baseline_promises(tmp_path):
    settings = """
        platform = ["manylinux_2_28_x86_64", "manylinux_2_34_x86_64"]
        test = "python -c 'import tiny; assert tiny.answer() == 42' && getconf GNU_LIBC_VERSION"
    """
    folder = project(tmp_path, CMAKE_CUDA | {"kernel.cu": KERNEL + THREADED}, settings)
    run(folder)
    for job in jobs_of(folder).values():
        glibc = int(job["platform"].split("_")[2])
        wheel = folder / "wheelhouse" / job["artifacts"][0]["file"]
        assert wheel.name == f"tiny-1.0-cp311-cp311-{job['platform']}.whl"
        binary = member(wheel, ".so")
        assert (newest(b"GLIBC_2", binary) == 34) is (glibc == 34)
        assert newest(rb"GLIBCXX_3\.4", binary) <= {28: 25, 34: 29}[glibc]
        assert f"glibc 2.{glibc}" in (folder / f"wheelhouse/logs/{job['id']}.txt").read_text()

    bare = tmp_path / "tiny-1.0-cp311-cp311-manylinux_2_34_x86_64.whl"
    (folder / "wheelhouse" / bare.name).rename(bare)
    assert "passed" in manyforge("validate", str(bare), cwd=tmp_path).stdout
