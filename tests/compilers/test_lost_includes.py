"""A file that relied on an older library's headers to bring another along."""

import pytest

pytestmark = pytest.mark.docker

LACKING = """
    #include <iosfwd>
    std::uint32_t count;
    void save() { std::ofstream file("a"); file << FLT_MAX; }
"""


@pytest.mark.parametrize("compile", ["g++ -c ops.cpp", "nvcc -x cu -c ops.cpp"])
def test_it_gets_every_header_that_it_lacks(lab, compile):
    job = lab.job(compile, {"ops.cpp": LACKING})
    assert {"cfloat", "fstream"} <= set(job.lacked["ops.cpp"]) <= {"cfloat", "cstdint", "fstream"}
    assert "error" not in job.output and job.interventions["added-includes"] == "ops.cpp"


def test_thrusts_too(lab):
    code = "#include <thrust/pair.h>\nvoid f(int *a) { thrust::count(a, a + 9, 1); }\n"
    assert lab.job("nvcc -c ops.cu", {"ops.cu": code}).lacked == {"ops.cu": ["thrust/count.h"]}


def test_another_error_is_then_the_only_one(lab):
    job = lab.job("g++ -c ops.cpp", {"ops.cpp": f"{LACKING}\n    int x = typo;"}, expect=1)
    assert job.output.count("error") == 1 and "typo" in job.output and job.lacked == {}


def test_a_probe_gets_the_true_answer(lab):
    probe = {"check_types.cpp": "std::uint32_t x;\nint main() {}\n"}
    assert lab.job("g++ -c check_types.cpp", probe, expect=1).lacked == {}
