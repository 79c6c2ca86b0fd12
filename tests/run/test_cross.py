"""Arm wheels from an x86_64 daemon that cannot emulate Arm."""

import io

import pytest
from elftools.elf.elffile import ELFFile

from tests.run.projects import KERNEL, example, jobs_of, log_of, member, project, run, under

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]
ARM = ("--platform", "manylinux_2_28_aarch64", "--cuda", "13.0")

# What it uses of C++ is newer than the baseline's library, and OpenMP's must be bundled.
MODULE = """
    #include <Python.h>
    #include <omp.h>
    #include <condition_variable>
    #include <filesystem>
    #include <iostream>
    #include <sstream>
    extern "C" void launch(float *);
    static PyObject *answer(PyObject *, PyObject *) {
        std::ostringstream text;
        try { std::filesystem::file_size("/none"); } catch (const std::exception &) { text << 42; }
        std::cout << "on " << omp_get_max_threads() << " threads" << std::endl;
        if (text.str().empty()) launch(nullptr);
        return PyUnicode_FromString(text.str().c_str());
    }
    static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", NULL, -1, methods};
    PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
"""
SOURCES = {"module.cpp": MODULE, "kernel.cu": KERNEL}
CMAKE = """
    cmake_minimum_required(VERSION 3.25)
    project(tiny LANGUAGES CXX CUDA)
    try_run(status compiled SOURCE_FROM_CONTENT a.cpp "int main() { return 7 * __aarch64__; }")
    if(CMAKE_CROSSCOMPILING OR NOT "${CMAKE_SYSTEM_PROCESSOR} ${status}" STREQUAL "aarch64 7")
      message(FATAL_ERROR "this is no Arm machine")
    endif()
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
    find_package(OpenMP REQUIRED COMPONENTS CXX)
    find_package(CUDAToolkit REQUIRED)
    python_add_library(tiny MODULE module.cpp kernel.cu WITH_SOABI)
    target_link_libraries(tiny PRIVATE OpenMP::OpenMP_CXX CUDA::cuda_driver)
    install(TARGETS tiny DESTINATION .)
"""


def pyproject(requirement, backend):
    system = f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'
    return {"pyproject.toml": f'{system}[project]\nname = "tiny"\nversion = "1.0"\n'}


BACK_ENDS = {
    "tools": {
        "setup.py": """
            import os, platform
            from setuptools import Extension, setup
            assert platform.machine() == "aarch64"
            assert os.system("nvcc -arch=sm_90 -Xcompiler -fPIC -c kernel.cu") == 0
            link = ["kernel.o", "-fopenmp", "-lcudart"]
            setup(name="tiny", version="1.0",
                  ext_modules=[Extension("tiny", ["module.cpp"], extra_link_args=link)])
        """
    },
    "scikit": pyproject("scikit-build-core", "scikit_build_core.build") | {"CMakeLists.txt": CMAKE},
    "cmake": {
        "CMakeLists.txt": CMAKE,
        "setup.py": """
            import subprocess, sys
            from setuptools import Extension, setup
            from setuptools.command.build_ext import build_ext
            class CMake(build_ext):
                def run(self):
                    for step in (["-B", "b", "-DPython_EXECUTABLE=" + sys.executable],
                                 ["--build", "b"], ["--install", "b", "--prefix", self.build_lib]):
                        subprocess.run(["cmake", *step], check=True)
            setup(name="tiny", version="1.0", ext_modules=[Extension("tiny", [])],
                  cmdclass={"build_ext": CMake})
        """,
    },
    "meson": pyproject("meson-python", "mesonpy")
    | {
        "meson.build": """
            project('tiny', 'cpp', 'cuda')
            assert(host_machine.cpu_family() == 'aarch64' and not meson.is_cross_build())
            import('python').find_installation(pure: false).extension_module(
                'tiny', 'module.cpp', 'kernel.cu', cuda_args: '-arch=sm_90',
                dependencies: dependency('openmp', language: 'cpp'), install: true)
        """
    },
}


def test_each_back_end_sees_an_arm_machine(tmp_path):
    files, settings = {}, 'cross = true\npython = "3.12"\ngpu-archs = "9.0"\n'
    for name, own in BACK_ENDS.items():
        files |= under(name, SOURCES | own, tiny=f"by_{name}")
        test = f"python -c 'from by_{name} import *; assert int(answer()) == 42'"
        settings += f'[stage.{name}]\npath = "{name}"\ntest = "{test}"\n'
    run(project(tmp_path, files, settings, cell=""), *ARM)
    for name, job in jobs_of(tmp_path).items():
        wheel = tmp_path / "wheelhouse" / job["artifacts"][0]["file"]
        assert wheel.name.endswith("-cp312-cp312-manylinux_2_28_aarch64.whl")
        module = ELFFile(io.BytesIO(member(wheel, "aarch64-linux-gnu.so")))
        assert module.get_machine_arch() == "AArch64"
        assert job["reports"][0]["gpu_archs"] == ["9.0"]
        assert job["trials"][0]["status"] == "passed" and "test" in job["trials"][0]["ran"]
        assert "threads" in log_of(tmp_path, name)


def test_the_layered_example_needs_no_setting_for_it(tmp_path):
    folder = example("layered", tmp_path / "project")
    run(folder, *ARM, "--python", "3.10,3.12")
    jobs = jobs_of(folder)
    assert {trial["status"] for job in jobs.values() for trial in job["trials"]} == {"passed"}
    assert jobs["common"]["provenance"]["tools"]["cross-built on"] == "x86_64"


def test_the_torch_example_shares_its_kernel_between_pythons(tmp_path):
    folder = example("torch-extension", tmp_path / "project")
    run(folder, *ARM, "--torch", "2.11.0", "--python", "3.10,3.12")
    jobs = jobs_of(folder).values()
    assert sorted(job["compiles"]["shared"] for job in jobs) == [0, 1]
    assert [job["trials"][0]["versions"]["torch"][:6] for job in jobs] == ["2.11.0"] * 2
