"""Small projects to run, and ways to look at what a run did."""

import json
import shutil
import subprocess
import time
import zipfile
from textwrap import dedent

from manyforge.daemon.labels import PID
from tests.helpers import REPOSITORY, commit_all, manyforge, manyforge_command, write_files

ONE_CELL = 'cuda = "12.4"\npython = "3.11"\ngpu-archs = "9.0"\n'

PURE = {
    "pyproject.toml": """
        [build-system]
        requires = ["flit_core>=3.9"]
        build-backend = "flit_core.buildapi"
        [project]
        name = "plain"
        version = "1.0"
        description = "Nothing but Python"
        requires-python = ">=3.8"
    """,
    "plain/__init__.py": "VALUE = 1\n",
}

MODULE_C = """
    #include <Python.h>
    #include "answer.h"
    static PyObject *answer(PyObject *self, PyObject *none) { return PyLong_FromLong(ANSWER); }
    static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny", NULL, -1, methods};
    PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }
"""

NATIVE = {
    "setup.py": """
        from setuptools import Extension, setup
        setup(name="tiny", version="1.0", ext_modules=[Extension("tiny", ["tiny.c"])])
    """,
    "tiny.c": MODULE_C,
    "answer.h": "#define ANSWER 42\n",
}

KERNEL = """
    __global__ void twice(float *x) { x[threadIdx.x] *= 2; }
    extern "C" void launch(float *x) { twice<<<1, 32>>>(x); }
"""

CMAKE_CUDA = {
    "pyproject.toml": """
        [build-system]
        requires = ["scikit-build-core"]
        build-backend = "scikit_build_core.build"
        [project]
        name = "tiny"
        version = "1.0"
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(tiny LANGUAGES C CUDA)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        python_add_library(tiny MODULE tiny.c kernel.cu WITH_SOABI)
        install(TARGETS tiny DESTINATION .)
    """,
    "tiny.c": MODULE_C,
    "answer.h": "#define ANSWER 42\n",
    "kernel.cu": KERNEL,
}


def under(folder, files, **renames):
    def renamed(text):
        for old, new in renames.items():
            text = text.replace(old, new)
        return text

    return {renamed(f"{folder}/{name}"): renamed(text) for name, text in files.items()}


def project(root, files, settings="", *, cell=ONE_CELL):
    write_files(root, files)
    if cell or settings:
        write_files(root, {"manyforge.toml": settings})
        (root / "manyforge.toml").write_text(cell + (root / "manyforge.toml").read_text())
    return commit_all(root)


def add_torch(to, version, cuda, more=None):
    """Only PyPI's builds of torch can be had here, so the other indexes serve a stand-in."""
    files = {
        "torch/__init__.py": f"""
            from . import version
            __version__ = {version!r}
            def compiled_with_cxx11_abi(): return False
        """,
        "torch/version.py": f"cuda = {cuda!r}\n",
        **(more or {}),
    }
    to.add("torch", version, {name: dedent(text) for name, text in files.items()})


def example(name, root):
    leftovers = shutil.ignore_patterns("wheelhouse", "__pycache__")
    return commit_all(shutil.copytree(REPOSITORY / "examples" / name, root, ignore=leftovers))


def run(folder, *flags, **how):
    return manyforge("run", *flags, cwd=folder, **how)


def jobs_of(folder, output="wheelhouse"):
    manifest = json.loads((folder / output / "manifest.json").read_text())
    return {job["id"]: job for job in manifest["jobs"]}


def statuses(folder, output="wheelhouse"):
    return {name: job["status"] for name, job in jobs_of(folder, output).items()}


def paste_advice(folder, job):
    """As a user would: each line at the top of the settings, in place of any with its key."""
    advice = jobs_of(folder)[job]["failure"]["next_step"].splitlines()[1:]
    keys = {line.split()[0] for line in advice}
    old = (folder / "manyforge.toml").read_text().splitlines()
    kept = [line for line in old if line.partition(" ")[0] not in keys]
    (folder / "manyforge.toml").write_text("\n".join([*advice, *kept, ""]))


def log_of(folder, job="wheel_cp311"):
    path = folder / "wheelhouse/logs" / f"{job}.txt"
    return path.read_text() if path.exists() else ""


def files_in(wheelhouse):
    found = [*wheelhouse.glob("*.whl"), *wheelhouse.glob("*.tar.gz")]
    return {path.name: path.read_bytes() for path in found}


def member(wheel, suffix):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(suffix))
        return archive.read(name)


STARTED = []  # ended after each test, however it went


def start(folder, *flags, env=None):
    command = manyforge_command("run", *flags)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    STARTED.append(subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes))
    return STARTED[-1]


def wait_until(condition, process=None, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def containers_of(client, pid):
    return client.api.containers(all=True, filters={"label": f"{PID}={pid}"})
