"""ROCm, on a stand-in for AMD's image: conda-forge's clang and HIP, with Debian's headers."""

import asyncio
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from manyforge.images.archives import TarEntry
from tests.helpers import manyforge
from tests.images.conftest import entries_of
from tests.install_tools import TOOLS, install_from_conda_forge, unpack_from_debian
from tests.run.projects import MODULE_C, example, jobs_of, project, run

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]

PACKAGES = "hip-runtime-amd=6.3 rocm-device-libs clangxx=19 lld=19 clang-tools=19 compiler-rt=19"
PACKAGES += " llvm-tools=19"
LAYOUT = """
    mkdir -p rocm/{.info,bin,lib/cmake,lib/clang,share}
    cd conda
    programs="bin/clang-19 bin/lld bin/clang-offload-bundler bin/llvm-objcopy"
    cp $programs ../rocm/bin
    needed=$(ldd $programs lib/libamdhip64.so | grep -o "$PWD/[^ ]*" | xargs realpath -s | sort -u)
    cp -L $needed ../rocm/lib
    cp -a lib/libamdhip64.so* ../rocm/lib
    cp -a lib/amdgcn ../rocm
    cp -aL lib/clang/19 ../rocm/lib/clang
    cp -a lib/cmake/hip-lang ../rocm/lib/cmake
    cd ../rocm
    cp -a ../usr/include . && cp -a ../usr/share/hip share
    echo 6.3.3-74 >.info/version
    ln -s . llvm && ln -s clang-19 bin/clang && ln -s clang-19 bin/clang++ && ln -s lld bin/ld.lld
    # With no GPU, the real one prints nothing.
    printf '#!/bin/sh\\n' | install /dev/stdin bin/rocm_agent_enumerator
    install /dev/stdin bin/hipconfig <<'END'
#!/bin/sh
case $1 in --platform) echo amd ;; --hipclangpath) printf /opt/rocm/llvm/bin ;;
*) printf /opt/rocm ;; esac
END
    # AMD's libraries fit the system's C++ runtime. These need their own, under another name.
    for old in libstdc++ libgcc_s; do
        sed -i "s/$old\\.so/${old%?}x.so/g" $(find bin lib -maxdepth 1 -type f)
        for file in lib/$old.so*; do mv $file ${file/$old/${old%?}x}; done
    done
"""


def stand_in():
    """Kept in `.tools`, since it comes from 2 GB of packages."""
    rocm = TOOLS / "rocm-6.3"
    if not rocm.exists():
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(install_from_conda_forge(Path(folder, "conda"), *PACKAGES.split()))
            unpack_from_debian(folder, "libamdhip64-dev")
            subprocess.run(["bash", "-ec", LAYOUT], cwd=folder, check=True)
            shutil.move(Path(folder, "rocm"), rocm)
    yield from entries_of(rocm, "opt/rocm-6.3.3")
    yield TarEntry("opt/rocm", link="rocm-6.3.3")


@pytest.fixture(scope="module")
def mirror(vendors_image):
    with vendors_image("rocm/dev-almalinux-8:6.3-complete", stand_in()) as mirror:
        yield mirror


def test_the_example_compiles_its_kernel_once_and_loads(tmp_path, mirror):
    folder = example("hip", tmp_path / "project")
    with (folder / "pyproject.toml").open("a") as settings:
        settings.write(f'image-mirror = "{mirror}"\n')
    run(folder, "--python", "3.11,3.12")
    jobs = jobs_of(folder).values()
    assert sorted(job["compiles"]["shared"] for job in jobs) == [0, 1]
    for job in jobs:
        assert job["artifacts"][0]["file"].startswith("hip_axpy-0.1.0+rocm6.3-")
        assert job["provenance"]["tools"]["rocm"] == "6.3.3"
        assert job["reports"][0]["gpu_archs"] == ["gfx90a", "gfx1100"]
        assert job["reports"][0]["findings"] == []
        (trial,) = job["trials"]
        assert (trial["status"], trial["ran"][-1]) == ("passed", "test")
        assert trial["system_libraries"] == ["libamdhip64.so.6"]
    assert "passed" in manyforge("validate", "--python", "3.12", cwd=folder).stdout

    run(folder, "--python", "3.12", "--gpu-archs", "gfx1999", expect=1)
    assert 'cannot compile for "gfx1999"' in jobs_of(folder)["wheel_cp312"]["failure"]["cause"]


ONE_CALL = {
    "setup.py": """
        import subprocess, sys
        from setuptools import Extension, setup
        if "bdist_wheel" in sys.argv:
            clang = "/opt/rocm/llvm/bin/clang++ --offload-arch=gfx942 -shared -fPIC -O2"
            subprocess.run(f"{clang} -x hip kernel.cpp -o k/libk.so", shell=True, check=True)
        setup(name="tiny", version="1.0", ext_modules=[Extension("tiny", ["tiny.c"])],
              packages=["k"], package_data={"k": ["*.so"]})
    """,
    "tiny.c": MODULE_C,
    "answer.h": "#define ANSWER 42\n",
    "k/__init__.py": "",
    "kernel.cpp": """
        #include <hip/hip_runtime.h>
        #ifdef __HIP_DEVICE_COMPILE__
        #include "answer.h"
        #else
        #define ANSWER 0
        #endif
        __global__ void fill(float *x) { x[threadIdx.x] = ANSWER; }
        extern "C" void launch(float *x) { fill<<<1, 32>>>(x); }
    """,
}


def test_a_header_that_only_the_device_pass_reads_counts(tmp_path, mirror):
    cell = f'rocm = "6.3"\ngpu-archs = "gfx942"\npython = "3.12"\nimage-mirror = "{mirror}"\n'
    folder = project(tmp_path, ONE_CALL, cell=cell)

    def compiles(*flags):
        run(folder, "--no-validate", *flags)
        found = jobs_of(folder)["wheel_cp312"]["compiles"]
        return found["compiled"], found["cached"]

    assert compiles() == (2, 0)
    (folder / "README").write_text("new")
    assert compiles() == (0, 2)
    (folder / "answer.h").write_text("#define ANSWER 43\n")
    assert compiles() == (2, 0)
