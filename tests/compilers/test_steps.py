"""nvcc's steps, taken side by side, and the kernels that interpreters share."""

import pytest

pytestmark = pytest.mark.docker

TWO_ARCHS = "nvcc -c a.cu -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"
PRIVATE = """
    namespace { template <int> __global__ void k() {} void* used = (void*) k<1>; }
    static __device__ int count;
    __global__ void step() { ++count; }
"""


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-lineinfo",
        "-rdc=true",
        "-gencode 'arch=compute_75,code=[sm_75,sm_86,compute_75]'",
        pytest.param("-G -g", marks=pytest.mark.exhaustive),
        pytest.param("-dc -gencode arch=compute_86,code=lto_86", marks=pytest.mark.exhaustive),
    ],
)
def test_they_give_the_object_that_nvcc_itself_gives(lab, flags):
    first = lab.job(f"{TWO_ARCHS} {flags} --threads 8", {"a.cu": PRIVATE})
    second = lab.job(f"{TWO_ARCHS} {flags} -t0", verify_sharing=True)
    assert (first.outcome, second.outcome, second.mismatches) == ("compiled", "cached", [])


# A preprocessor that logs each pass, and stays until `together` passes have begun.
PREPROCESSOR = """\
    #!/bin/sh
    case "$*" in *.cpp[14].ii*)
        echo 1 >>passes
        until [ $(grep -cx 1 passes) -ge $(cat together) ]; do sleep 0.05; done
        sleep 0.2; echo -1 >>passes
    esac
    exec $(g++ -print-prog-name=cc1plus) "$@"
"""


@pytest.mark.parametrize(("slots", "log"), [(1, "1 -1 1 -1 1 -1"), (3, "1 1 1 -1 -1 -1")])
def test_as_many_passes_run_at_once_as_there_are_slots(lab, slots, log):
    files = {"a.cu": "", "tools/cc1plus": PREPROCESSOR, "together": str(slots)}
    job = lab.job(f"timeout 120 {TWO_ARCHS} -Xcompiler -Btools; cat passes", files, slots=slots)
    assert job.output.split() == log.split()


@pytest.mark.parametrize("condition", ["1", "__CUDA_ARCH__ == 900", "!defined __CUDA_ARCH__"])
def test_an_error_in_any_pass_fails_the_call_and_is_shown_once(lab, condition):
    job = lab.job(f"! {TWO_ARCHS}", {"a.cu": f"#if {condition}\nint a = missing;\n#endif\n"})
    assert (job.outcome, job.objects) == ("failed", {})
    assert job.output.count('"missing" is undefined') == 1


def test_passes_that_would_name_private_symbols_differently_are_left_to_nvcc(lab):
    files = {"a.cu": PRIVATE, "first.h": "#ifdef __CUDA_ARCH__\nint only_here = 1;\n#endif\n"}
    lab.job(f"{TWO_ARCHS} -include first.h", files)
    assert lab.job(f"{TWO_ARCHS} -include first.h", verify_sharing=True).mismatches == []


BUILD = """
    uv pip install --quiet pybind11=={version}
    nvcc -c a.cu -I$PYTHON_INCLUDE -I$SITE/pybind11/include -Ifirst -Isecond {flags}
"""
BINDING = """
    #include <pybind11/pybind11.h>
    #include <step.h>
    namespace py = pybind11;
    template <long N> __global__ void fill(long* x) {{ *x = N + STEP; }}
    template <long N> void launch(long x) {{ fill<N><<<1, 1>>>((long*) x); }}
    PYBIND11_MODULE(a, module) {{ module.def("fill", &launch<{value}>, py::arg("x")); }}
"""


def binding(value="1"):
    return {"a.cu": BINDING.format(value=value), "second/step.h": "#define STEP 1\n"}


def shared_kernels(job):
    assert (job.outcome, job.mismatches) == ("compiled", [])
    return job.stats["shared_kernels"]


@pytest.mark.parametrize(
    ("version", "flags"),
    [("3.0.1", "-lineinfo"), pytest.param("2.11.1", "-O3", marks=pytest.mark.exhaustive)],
)
def test_the_kernels_beside_a_binding_are_compiled_for_one_python(lab, version, flags):
    script = BUILD.format(version=version, flags=flags)
    assert not shared_kernels(lab.job(script, binding(), python="3.9"))
    assert shared_kernels(lab.job(script, python="3.12", verify_sharing=True))
    assert not shared_kernels(lab.job(script, {"first/step.h": "#define STEP 2\n"}, python="3.11"))


@pytest.mark.parametrize(
    "value",
    [
        "sizeof(PyTypeObject)",
        *(
            pytest.param(value, marks=pytest.mark.exhaustive)
            for value in (
                "PY_MINOR_VERSION",
                "sizeof(struct _typeobject)",
                "sizeof(py::gil_scoped_acquire)",
                "py::detail::instance_simple_holder_in_ptrs()",
            )
        ),
    ],
)
def test_kernels_that_may_depend_on_the_interpreter_are_compiled_for_each(lab, value):
    script = BUILD.format(version="3.0.1", flags="")
    lab.job(script, binding(value), python="3.9")
    assert not shared_kernels(lab.job(script, python="3.12"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("options", [{"share_objects": False}, {"namespace": "anew"}])
def test_kernels_are_not_shared_against_the_users_wish(lab, options):
    script = BUILD.format(version="3.0.1", flags="")
    lab.job(script, binding(), python="3.9")
    assert not shared_kernels(lab.job(script, python="3.12", **options))
