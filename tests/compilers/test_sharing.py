"""Which objects one interpreter's build may take from another's."""

import pytest

pytestmark = pytest.mark.docker

PYTHON = "#include <Python.h>\n"
GCC = "g++ -c a.cpp -o a.o -O2 -I$PYTHON_INCLUDE -Iinc"
NVCC = "nvcc -c a.cu -o a.o -I$PYTHON_INCLUDE"
KERNEL = "__global__ void fill(int* x) { *x = 1; }\n"


def returning(expression, head=PYTHON):
    return f"{head}long answer() {{ return {expression}; }}\n"


def depending_on(condition, head=PYTHON):
    return f"{head}#if {condition}\nint answer = 1;\n#else\nint answer = 2;\n#endif\n"


DIFFERING = {
    "version": {"a.cpp": returning("PY_VERSION_HEX")},
    "inline function": {"a.cpp": PYTHON + "void keep(PyObject* x) { Py_INCREF(x); }\n"},
    "macro without Python's prefix": {"a.cpp": depending_on("defined HAVE_ROUND")},
    "structure by its tag": {"a.cpp": returning("sizeof(struct _typeobject)")},
    "pasted name": {
        "a.cpp": "#define JOIN(a, b) a##b\n" + returning("JOIN(P, Y_MINOR_VERSION)"),
    },
    "pasted name in a condition": {
        "a.cpp": depending_on("__CONCAT(HAVE_RO, UND)"),
    },
    "spliced name": {"a.cpp": depending_on("defined HAVE_RO\\\nUND")},
    "library that wraps Python": {
        "a.cpp": "#include <wrap.h>\nvoid keep(void* x) { hold(x); }\n",
        "inc/wrap.h": PYTHON + "inline void hold(void* x) { Py_INCREF((PyObject*) x); }\n",
    },
    "folder that is only named pybind11": {
        "a.cpp": returning("minor_version", "#include <pybind11/own.h>\n"),
        "inc/pybind11/own.h": PYTHON + "const int minor_version = PY_MINOR_VERSION;\n",
    },
    "code that #line passes off as a system header": {
        "a.cpp": returning("PY_MINOR_VERSION", PYTHON + '#line 1 "/usr/include/bits/x.h"\n'),
    },
    "project's header that Python's shadows": {
        "a.cpp": depending_on("defined OWN_TOKENS", PYTHON + "#include <token.h>\n"),
        "inc/token.h": "#define OWN_TOKENS\n",
    },
    "probe for one of Python's headers": {"a.cpp": depending_on("__has_include(<token.h>)", "")},
    "probe for one of Python's headers, after Python.h": {
        "a.cpp": depending_on("__has_include(<token.h>)")
    },
}


@pytest.mark.parametrize("pythons", [("3.9", "3.12"), ("3.12", "3.9")], ids="-".join)
@pytest.mark.parametrize("use", DIFFERING)
def test_an_object_that_depends_on_the_interpreter_is_compiled_for_each(lab, use, pythons):
    first = lab.job(GCC, DIFFERING[use], python=pythons[0])
    second = lab.job(GCC, python=pythons[1])
    assert (first.outcome, second.outcome) == ("compiled", "compiled")
    assert second.objects != first.objects


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (PYTHON + "__global__ void fill(int* x) { *x = PY_VERSION_HEX; }\n", ""),
        (PYTHON + KERNEL + "void keep(PyObject* x) { Py_INCREF(x); }\n", ""),
        (
            depending_on("__CUDA_ARCH__ >= 900 && defined HAVE_ROUND").replace(
                "\nint", "\n__device__ int"
            ),
            "-arch=sm_90",
        ),
        (PYTHON + KERNEL, "-g -Xcompiler -fno-eliminate-unused-debug-types"),
    ],
    ids=["version", "inline function", "device pass alone", "debug information"],
)
def test_so_is_such_a_cuda_file(lab, source, flags):
    first = lab.job(f"{NVCC} {flags}", {"a.cu": source}, python="3.9")
    second = lab.job(f"{NVCC} {flags}", python="3.12")
    assert second.outcome == "compiled"
    assert second.objects != first.objects


def test_a_system_library_that_tests_pythons_macros_is_project_code(lab):
    files = {"a.cpp": PYTHON + "#include <shim_test.h>\n", "h": depending_on("HAVE_ROUND", "")}
    first = lab.job(f"cp h /usr/include/shim_test.h; {GCC}", files, python="3.9")
    assert lab.job(GCC, python="3.12").objects != first.objects


FREE = {
    "no header of Python's": returning("1", "#include <vector>\n"),
    "Python.h unused": returning('sizeof "PyTorch" /* PY_VERSION_HEX */'),
    "a version test with one answer": depending_on("PY_VERSION_HEX >= 0x03000000"),
}


@pytest.mark.parametrize("kind", FREE)
def test_an_object_that_is_free_of_python_is_shared_and_equals_a_compile(lab, kind):
    lab.job(GCC, {"a.cpp": FREE[kind]}, python="3.8")
    for python in ("3.10", "3.12"):
        job = lab.job(GCC, python=python, verify_sharing=True)
        assert (job.outcome, job.mismatches) == ("shared", [])


def test_a_header_that_only_the_second_interpreter_reads_is_tracked(lab):
    source = PYTHON + '#if PY_MINOR_VERSION > 9\n#include "new.h"\n#endif\nint answer;\n'
    lab.job(GCC, {"a.cpp": source, "new.h": ""}, python="3.9")
    lab.job(GCC, python="3.12")
    assert lab.job(GCC, {"new.h": "int more;\n"}, python="3.12").outcome == "compiled"


def test_line_information_and_libraries_among_the_flags_do_not_stop_sharing(lab):
    script = """
        top=$PWD; mkdir build-${PYTHON_INCLUDE##*/}; cd build-${PYTHON_INCLUDE##*/}
        nvcc -c $top/a.cu -lineinfo -lcuda -I$PYTHON_INCLUDE
    """
    lab.job(script, {"a.cu": PYTHON + KERNEL}, python="3.9")
    job = lab.job(script, python="3.12", verify_sharing=True)
    assert (job.outcome, job.mismatches) == ("shared", [])


def test_sharing_can_be_turned_off(lab):
    lab.job(GCC, {"a.cpp": "int answer;\n"}, python="3.9")
    outcomes = [
        lab.job(GCC, python=python, share_objects=False).outcome
        for python in ("3.12", "3.11", "3.12")
    ]
    assert outcomes == ["compiled", "compiled", "cached"]


def test_verifying_finds_an_object_that_a_compile_does_not_give(lab):
    moody = '#!/bin/sh\nexec as --defsym "mood=$(cat mood)" "$@"\n'
    lab.job(f"{GCC} -Btools", {"a.cpp": "int answer;\n", "tools/as": moody, "mood": "1"})
    job = lab.job(f"{GCC} -Btools", {"mood": "2"}, python="3.12", verify_sharing=True)
    assert job.mismatches == ["a.cpp"]


def test_pybind11_is_shared_only_where_it_is_unused(lab):
    head = "#include <pybind11/pybind11.h>\nnamespace py = pybind11;\n"
    files = {
        "unused.cu": head + "__global__ void fill(int* x) { int py = 1; *x = py; }\n",
        "used.cpp": head + "long size = sizeof(py::detail::instance);\n",
    }
    script = """
        uv pip install --quiet pybind11==3.0.1
        flags="-c -I$PYTHON_INCLUDE -I$SITE/pybind11/include"
        nvcc $flags unused.cu & g++ $flags used.cpp; wait $!
    """
    lab.job(script, files, python="3.9")
    job = lab.job(script, python="3.12", verify_sharing=True)
    assert job.outcomes == {"unused.cu": "shared", "used.cpp": "compiled"}
    assert job.mismatches == []
