"""`lean-headers`, on a small library that is laid out as torch's headers are."""

import pytest

pytestmark = pytest.mark.docker

API = "t/torch/csrc/api/include/torch"
TORCH = {
    "t/torch/extension.h": "#include <torch/all.h>\n#include <torch/python.h>\n",
    f"{API}/all.h": "#include <torch/nn.h>\n#include <torch/types.h>\n",
    f"{API}/types.h": "#include <ATen/ATen.h>\nnamespace torch { using namespace at; }",
    f"{API}/python.h": "#include <Python.h>\n",
    f"{API}/nn.h": """
        namespace torch::nn { const int layers = 2; }
        namespace at { inline int odd_place() { return 3; } HOST int empty(int) { return 1; } }
    """,
    "t/ATen/ATen.h": "#include <ATen/Functions.h>\n#include <ATen/NativeFunctions.h>\n",
    "t/ATen/Functions.h": "#include <ATen/ops/add.h>\n#include <ATen/ops/empty.h>\n",
    "t/ATen/NativeFunctions.h": "#include <ATen/ops/zeros_like_native.h>\n",
    "t/ATen/ops/add.h": "namespace at { inline int add_out(int a) { return a + 1; } }\n",
    "t/ATen/ops/empty.h": "namespace at { HOST int empty(long) { return 0; } }\n",
    "t/ATen/ops/zeros_like_native.h": "",
}
FLAGS = "-std=c++17 -O2 -MD -It -It/torch/csrc/api/include -I$PYTHON_INCLUDE"
GCC = f"g++ -c a.cpp -DHOST=inline {FLAGS}; cat a.d"
NVCC = f"nvcc -c a.cu '-DHOST=inline __device__' {FLAGS}"


def returning(expression):
    return TORCH | {"a.cpp": f"#include <torch/extension.h>\nint f() {{ return {expression}; }}\n"}


def test_a_file_gets_the_headers_that_its_words_name(lab):
    plain = lab.job(GCC, returning("torch::add_out(1)"))
    assert plain.stats["with_all_of_torch"] == 1 and "Python.h" in plain.output
    lean = lab.job(GCC, lean_headers=True, verify_sharing=True)
    assert (lean.stats["lean"], lean.changed_meanings, lean.objects) == (1, [], plain.objects)
    assert "ops/add.h" in lean.output
    assert not [name for name in ("empty.h", "nn.h", "Python.h", "_native") if name in lean.output]
    assert lab.job(GCC, lean_headers=True, python="3.12").outcome == "shared"
    edited = lab.job(GCC, returning("torch::nn::layers"), lean_headers=True)
    assert (edited.outcome, edited.stats["lean"]) == ("compiled", 1) and "nn.h" in edited.output


def test_a_file_that_fails_so_is_compiled_as_written_and_fails_only_once(lab):
    first = lab.job(GCC, returning("at::odd_place()"), lean_headers=True)
    assert (first.outcome, first.stats["not_lean"]) == ("compiled", ["a.cpp"])
    assert "error:" not in first.output
    again = lab.job(GCC, lean_headers=True)
    assert [note["outcome"] for note in again.notes] == ["cached"]
    assert (
        "'nothing' is not a member"
        in lab.job(
            f"LC_ALL=C {GCC}", returning("at::nothing()"), lean_headers=True, expect=1
        ).output
    )


def test_a_dropped_overload_is_found_on_the_host(lab):
    job = lab.job(GCC, returning("at::empty(1)"), lean_headers=True, verify_sharing=True)
    assert job.changed_meanings == ["a.cpp (_Z1fv)"]


@pytest.mark.parametrize(("argument", "changed"), [("1", ["a.cu (_Z1kPi in a.ptx)"]), ("1L", [])])
def test_and_in_a_kernel(lab, argument, changed):
    kernel = f"__global__ void k(int* x) {{ *x = at::empty({argument}); }}"
    files = TORCH | {"a.cu": f"#include <torch/extension.h>\n{kernel}\n"}
    job = lab.job(NVCC, files, lean_headers=True, verify_sharing=True)
    assert job.changed_meanings == changed


@pytest.mark.parametrize("compile", [GCC, NVCC], ids=["g++", "nvcc"])
def test_tuning_the_compilers_leaves_the_bytes(lab, compile):
    files = returning("at::add_out(1)") | {"a.cu": "__global__ void k(int* x) { *x = 1; }\n"}
    assert lab.job(compile, files).objects == lab.job(compile, cache="2", frugal=True).objects
