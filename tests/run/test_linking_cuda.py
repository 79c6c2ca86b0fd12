"""Ways to link NVRTC, which is the one library of CUDA that works without a GPU."""

import pytest

from tests.run.projects import CMAKE_CUDA, jobs_of, project, run

pytestmark = [pytest.mark.docker, pytest.mark.exhaustive]

# Machine code takes the PTX compiler too, which must be of NVRTC's own version.
COMPILES = """
    #include <nvrtc.h>
    __global__ void nothing() {}
    extern "C" int compiles(void) {
        nvrtcProgram program;
        const char *options[] = {"-arch=sm_90"};
        nvrtcCreateProgram(&program, "__global__ void f() {}", "f.cu", 0, 0, 0);
        return nvrtcCompileProgram(program, 1, options) == NVRTC_SUCCESS ? 42 : 0;
    }
"""
TEST = "test = \"python -c 'import tiny; assert tiny.answer() == 42'\"\n"


@pytest.mark.parametrize(
    ("linked", "runtime"),
    [
        ("nvrtc_static nvrtc-builtins_static nvptxcompiler_static", "system"),
        ("-Wl,--no-as-needed nvrtc nvrtc-builtins", "pip"),
    ],
)
def test_the_wheel_compiles_a_kernel_and_needs_no_cuda_installed(tmp_path, linked, runtime):
    link = f"    target_link_libraries(tiny PRIVATE {linked})"
    files = CMAKE_CUDA | {
        "kernel.cu": COMPILES,
        "answer.h": "int compiles(void);\n#define ANSWER compiles()\n",
        "CMakeLists.txt": CMAKE_CUDA["CMakeLists.txt"] + link,
    }
    folder = project(tmp_path, files, f'{TEST}cuda-runtime = "{runtime}"\n')
    run(folder)
    (trial,) = jobs_of(folder)["wheel_cp311"]["trials"]
    assert (trial["status"], trial["ran"][-1], trial["system_libraries"]) == ("passed", "test", [])
