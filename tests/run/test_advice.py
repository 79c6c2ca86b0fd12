"""Each known failure ends in lines that cure it when they are pasted."""

import pytest

from tests.run.projects import (
    KERNEL,
    MODULE_C,
    NATIVE,
    ONE_CELL,
    jobs_of,
    paste_advice,
    project,
    run,
)

pytestmark = pytest.mark.docker

CPU_CELL = 'cuda = "cpu"\npython = "3.11"\n'
# Imports that a reading of setup.py does not find.
HELPED = "import os, sys; sys.path.append(os.getcwd()); __import__('hel' + 'per')\n"
PLAIN_SETUP = (
    "from setuptools import setup; setup(name='tiny', version='1', py_modules=['helper'])\n"
)
RUST = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools"]
    """,
    "setup.py": """
        import shutil, subprocess
        from setuptools import Distribution, setup
        subprocess.run(["cargo", "build", "--manifest-path", "crate/Cargo.toml"], check=True)
        shutil.copy("crate/target/debug/libtiny.so", "tiny")
        class Native(Distribution):
            def has_ext_modules(self): return True
        setup(name="tiny", packages=["tiny"], package_data={"": ["*.so"]}, distclass=Native)
    """,
    "tiny/__init__.py": "",
    "crate/Cargo.toml": '[package]\nname = "tiny"\n[lib]\ncrate-type = ["cdylib"]\n',
    "crate/src/lib.rs": '#[no_mangle] pub extern "C" fn answer() -> i32 { 42 }\n',
}


def with_helper(text):
    return {"setup.py": HELPED + PLAIN_SETUP, "helper.py": text}


def running(command, **files):
    return {
        **with_helper(f"import subprocess; subprocess.run({command.split()}, check=True)"),
        **files,
    }


def exhaustive(*values):
    return pytest.param(*values[1:], id=values[0], marks=pytest.mark.exhaustive)


CAUGHT = """
    try:
        __import__("tom" + "li_w")
    except ImportError:
        raise SystemExit("Please install tomli_w first")
"""
SYSTEM_ERROR = """
    import importlib.util
    if importlib.util.find_spec("num" + "py") is None:
        raise SystemError("<built-in function exec> returned a result with an exception set")
"""
OPTIONAL_KERNEL = {
    "setup.py": """
        import subprocess
        from setuptools import Extension, setup
        try:
            __import__("num" + "py")
            subprocess.run("nvcc -c k.cu -arch=sm_90 -Xcompiler -fPIC".split(), check=True)
            extensions = [Extension("k", [], extra_objects=["k.o"], libraries=["cudart"])]
        except ImportError:
            extensions = []
        setup(name="tiny", version="1", py_modules=[], ext_modules=extensions)
    """,
    "k.cu": KERNEL,
}
NO_CSTDINT = {"a.cpp": "#include <string>\nstd::uint32_t x;\n"}
NEWER_GPU = '__global__ void k() { asm volatile("cp.async.wait_all;"); }\n'


@pytest.mark.parametrize(
    ("files", "cell", "line"),
    [
        pytest.param(with_helper(CAUGHT), ONE_CELL, 'requires = ["tomli_w"]', id="caught import"),
        exhaustive("numpy", with_helper(SYSTEM_ERROR), ONE_CELL, 'requires = ["numpy"]'),
        exhaustive("extension left out", OPTIONAL_KERNEL, ONE_CELL, 'requires = ["numpy"]'),
        exhaustive("cargo", RUST, CPU_CELL, 'packages = ["rust"]'),
        exhaustive("cstdint", running("g++ -c a.cpp", **NO_CSTDINT), CPU_CELL, 'gcc = "12"'),
        exhaustive(
            "cstdint under nvcc",
            running("nvcc -c a.cu -arch=sm_90", **{"a.cu": "std::uint32_t x;\n"}),
            ONE_CELL + 'ignore-checks = ["device-code"]\n',
            "-include cstdint",
        ),
        exhaustive(
            "dropped architecture",
            running("nvcc -x cu -c k.txt -arch=sm_35", **{"k.txt": KERNEL}),
            ONE_CELL,
            "force-gpu-archs = true",
        ),
        exhaustive(
            "instruction of a newer GPU",
            running("nvcc -x cu -c k.txt -arch=sm_70", **{"k.txt": NEWER_GPU}),
            ONE_CELL,
            'gpu-archs = ["9.0"]',
        ),
        exhaustive(
            "header",
            {**NATIVE, "tiny.c": "#include <zstd.h>\n" + MODULE_C},
            CPU_CELL,
            'packages = ["zstd"]',
        ),
        exhaustive(
            "driver",
            running("gcc -shared a.c -lcuda", **{"a.c": ""}),
            ONE_CELL + 'env = { LIBRARY_PATH = "/none" }\n',
            "stubs",
        ),
    ],
)
def test_the_pasted_lines_cure_the_failure(tmp_path, files, cell, line):
    folder = project(tmp_path, files, cell=cell)
    assert line in run(folder, "--no-validate", expect=1).stderr
    paste_advice(folder, "wheel_cp311")
    run(folder, "--no-validate")
    assert jobs_of(folder)["wheel_cp311"]["warnings"] == []


HIDES_NUMPY = """
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", NULL, -1, NULL};
    PyMODINIT_FUNC PyInit_tiny(void) {
        PyObject* made = PyModule_Create(&module);
        if (!PyImport_ImportModule("numpy")) {
            PyErr_Print();
            PyErr_SetString(PyExc_ImportError, "numpy.core.multiarray failed to import");
        }
        return made;
    }
"""


@pytest.mark.exhaustive
def test_numpy_behind_a_system_error_is_cured_by_requiring_it(tmp_path):
    folder = project(tmp_path, {**NATIVE, "tiny.c": HIDES_NUMPY}, cell=ONE_CELL)
    done = run(folder, expect=1)
    assert "SystemError" in done.stderr
    assert 'dependencies = ["numpy"]' in done.stderr
    paste_advice(folder, "wheel_cp311")
    run(folder)


USES_LIBRT = '#include <sys/mman.h>\nint share(void) { return shm_open("/a", 0, 0); }\n'


@pytest.mark.exhaustive
def test_a_function_that_older_glibc_keeps_apart_is_cured_by_linking_its_library(tmp_path):
    folder = project(tmp_path, {**NATIVE, "tiny.c": MODULE_C + USES_LIBRT}, cell=ONE_CELL)
    assert "shm_open is in librt" in run(folder, expect=1).stderr
    paste_advice(folder, "wheel_cp311")
    run(folder)
