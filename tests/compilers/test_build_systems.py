"""Under each build system, a second interpreter compiles only the bindings."""

import pytest

pytestmark = pytest.mark.docker

SOURCES = {
    "kernel.cu": "__global__ void fill(int* x) { *x = 1; }\nvoid run() { fill<<<1, 1>>>(0); }\n",
    "module.c": """
        #include <Python.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "demo"};
        PyMODINIT_FUNC PyInit_demo(void) { return PyModule_Create(&definition); }
    """,
}
CMAKE = """
    cmake_minimum_required(VERSION 3.24)
    project(demo LANGUAGES C CXX CUDA)
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
    Python_add_library(demo MODULE WITH_SOABI kernel.cu module.c)
    file(WRITE ${CMAKE_BINARY_DIR}/made/made.h "")
    target_include_directories(demo PRIVATE ${CMAKE_BINARY_DIR}/made)
    install(TARGETS demo DESTINATION .)
"""
SETUP = """
    from setuptools import Extension, setup
    from setuptools.command.build_ext import build_ext

    class Build(build_ext):
        def build_extension(self, extension):
            self.mkpath(self.build_temp)
            extension.extra_objects = [self.build_temp + "/kernel.o"]
            self.spawn(["/usr/local/cuda/bin/nvcc", "-c", "kernel.cu", "-Xcompiler", "-fPIC",
                        "-o", *extension.extra_objects])
            super().build_extension(extension)

    module = Extension("demo", ["module.c"], libraries=["cudart", "stdc++"],
                       library_dirs=["/usr/local/cuda/lib64"])
    setup(name="demo", py_modules=[], ext_modules=[module], cmdclass={"build_ext": Build})
"""
MESON = """
    project('demo', 'c', 'cpp', 'cuda')
    import('python').find_installation(pure: false).extension_module(
      'demo', 'kernel.cu', 'module.c', install: true)
"""
WHEEL = "uv build --quiet --wheel --no-build-isolation -o out; python -m zipfile -e out/*.whl out"


def pyproject(backend):
    return f"""
        [build-system]
        requires = []
        build-backend = "{backend}"
        [project]
        name = "demo"
        version = "1"
    """


SYSTEMS = {
    "setuptools": ("setuptools", WHEEL, {"setup.py": SETUP}),
    "CMake with make": (
        "cmake",
        "b=${PYTHON_INCLUDE##*/}; cmake -B $b; cmake --build $b; cmake --install $b --prefix out",
        {"CMakeLists.txt": CMAKE},
    ),
    "scikit-build-core": (
        "scikit-build-core cmake",
        WHEEL,
        {"CMakeLists.txt": CMAKE, "pyproject.toml": pyproject("scikit_build_core.build")},
    ),
    "meson-python": (
        "meson-python",
        WHEEL,
        {"meson.build": MESON, "pyproject.toml": pyproject("mesonpy")},
    ),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_second_interpreter_compiles_only_the_module(lab, system):
    requirements, build, files = SYSTEMS[system]
    script = f"""
        uv pip install --quiet {requirements}
        rm -rf out; {build}
        cd out; python -c 'import demo'
    """
    lab.job(script, SOURCES | files, python="3.10")
    job = lab.job(script, python="3.12")
    assert (job.outcomes["kernel.cu"], job.outcomes["module.c"]) == ("shared", "compiled")
    if "CMakeLists.txt" in files:
        assert {note["outcome"] for note in job.notes if note["probe"]} == {"shared"}


TORCH_SETUP = """
    import os
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    builder = BuildExtension.with_options(use_ninja=os.environ["NINJA"] == "yes")
    setup(name="demo", py_modules=[], cmdclass={"build_ext": builder},
          ext_modules=[CUDAExtension("demo", ["kernel.cu", "module.cpp"])])
"""
TORCH_KERNEL = """
    #include <torch/extension.h>
    namespace py = pybind11;

    template <class T> __global__ void twice(T* x, int size) {
      if (threadIdx.x < size) x[threadIdx.x] *= 2;
    }
    torch::Tensor doubled(torch::Tensor x) {
      TORCH_CHECK(x.is_cuda(), "PyTorch must keep this tensor on a GPU");
      AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "twice", [&] {
        twice<<<1, 32>>>(x.data_ptr<scalar_t>(), x.numel());
      });
      return x;
    }
"""
TORCH_BUILD = """
    uv pip install --quiet torch==2.5.1 setuptools
    rm -rf build; TORCH_CUDA_ARCH_LIST=8.0 NINJA={} python setup.py build_ext
"""
TORCH_FILES = {"setup.py": TORCH_SETUP, "module.cpp": SOURCES["module.c"]}


@pytest.mark.exhaustive
def test_torchs_builder_without_ninja_uses_the_cache(lab):
    lab.job(TORCH_BUILD.format("no"), {**TORCH_FILES, "kernel.cu": SOURCES["kernel.cu"]})
    job = lab.job(TORCH_BUILD.format("no"))
    assert job.outcomes == {"kernel.cu": "cached", "module.cpp": "cached"}


@pytest.mark.exhaustive
def test_ordinary_torch_code_is_shared(lab):
    script = TORCH_BUILD.format("yes") + "    cp build/temp*/build.ninja ."
    lab.job(script, {**TORCH_FILES, "kernel.cu": TORCH_KERNEL})
    # torch's headers are the same in each of its wheels, so one download does for all.
    again = """
        ln -sfn /manyforge/work/kept-311/lib/python3.11/site-packages/torch $SITE/torch
        sed "s/3\\.11/{0}/g; s/311/{1}/g" build.ninja >other.ninja
        ninja -f other.ninja $(grep -o '/[^ ]*/{2}.o' other.ninja)
    """
    for python in ("3.9", "3.12"):
        job = lab.job(again.format(python, python.replace(".", ""), "kernel"), python=python)
        assert job.outcome == "shared"
        assert job.notes[0]["shared_because"] == "no macro that differs is in reach"


@pytest.mark.exhaustive
def test_torchs_own_version_macros_are_seen(lab):
    source = """
        #include <torch/csrc/utils/python_compat.h>
        #if IS_PYTHON_3_12_PLUS
        int answer;
        #endif
    """
    lab.job("uv pip install --quiet torch==2.5.1")
    headers = "/manyforge/work/kept-311/lib/python3.11/site-packages/torch/include"
    script = f"ln -sfn {headers} torch; g++ -O2 -c a.cpp -Itorch -I$PYTHON_INCLUDE"
    first = lab.job(script, {"a.cpp": source}, python="3.9")
    job = lab.job(script, python="3.12")
    assert job.reason == "its text depends on Python's version"
    assert job.objects != first.objects
