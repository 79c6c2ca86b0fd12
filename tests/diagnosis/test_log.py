import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from manyforge.diagnosis.build_checks import failed_import_cure, lines_to_check
from manyforge.diagnosis.findings import cure_for_checks
from manyforge.model.build_checks import Observed
from manyforge.model.results import Failure
from tests.diagnosis.reading import failure_of, read
from tests.helpers import make_job
from tests.plan.projects import PLAIN, first_job

LATER = "".join(f"[{number}/99] Building CUDA object k{number}.o\n" for number in range(60))
ERROR = "src/a.cpp:2:18: error: 'missing' was not declared in this scope"
KILLED = "g++: fatal error: Killed signal terminated program cc1plus"
HARMLESS = [
    "g++ -Werror -Werror=return-type -c error.cpp -o error.o",
    "src/a.cpp:9:3: warning: #warning error: old interface [-Wcpp]",
    'src/k.cu(7): warning #177-D: variable "error" was declared but never referenced',
    '   12 |   puts("a.c:1:1: error: No space left on device");',
    "-- Performing Test HAVE_AVX - Failed",
    "-- Could NOT find MPI (missing: MPI_C_FOUND)",
    "/b/CMakeFiles/CMakeScratch/TryCompile-x/src.c:1:10: fatal error: x.h: No such file",
    "/tmp/tmpab12cd34.cpp:1:1: error: expected unqualified-id",
    "ptxas info    : 0 bytes gmem",
    "copying lib/errors.py -> build/lib/lib",
    "fatal: not a git repository (or any of the parent directories): .git",
    "ERROR: pip's dependency resolver does not currently take into account all the packages",
]


def traceback(exception, indent=""):
    lines = [
        "Traceback (most recent call last):",
        '  File "setup.py", line 3',
        "    x()",
        exception,
    ]
    return "".join(f"{indent}{line}\n" for line in lines)


def test_the_first_error_is_kept_with_its_context_and_without_the_command():
    context = ["In file included from src/b.cpp:1:", "src/a.cpp: In function 'int f()':"]
    source = ["    2 | int f() { return missing; }", "      |                  ^~~~~~~"]
    log = "\n".join(["g++ -c src/b.cpp", *context, ERROR, *source, LATER, "b.c:1:1: error: later"])
    failure = failure_of(log)
    assert failure.excerpt.splitlines() == [*context, ERROR, *source]
    assert (failure.cause, failure.next_step) == ("the build failed", "read the log")


@pytest.mark.parametrize("line", HARMLESS)
def test_what_only_looks_like_an_error_is_passed_over(line):
    assert failure_of(f"{line}\n{LATER}").excerpt.splitlines() == LATER.splitlines()[-20:]
    assert failure_of(f"{line}\n{LATER}{ERROR}").excerpt == ERROR


def test_a_failed_probe_in_the_tail_gives_no_advice():
    assert failure_of("-- Could NOT find MPI (missing: MPI_C)\nstop").next_step == "read the log"


def test_an_empty_log_gives_what_the_caller_said():
    assert failure_of("") == Failure(cause="the build failed", next_step="read the log")


def test_colours_are_dropped():
    coloured = "\x1b[01m\x1b[Ka.c:1:1:\x1b[m\x1b[K \x1b[01;31m\x1b[Kerror: \x1b[m\x1b[Kbad"
    assert failure_of(f"{coloured}\n{LATER}").excerpt == "a.c:1:1: error: bad"


def test_an_error_that_was_survived_gives_way_to_a_later_one():
    survived = "sh: line 1: ccache: command not found\n" + traceback("ImportError: optional")
    assert failure_of(f"{survived}{LATER}{ERROR}\n{LATER}").excerpt == ERROR
    assert "KeyError" in failure_of(survived + LATER + traceback("KeyError: 'A'") + LATER).excerpt


def test_an_error_that_the_build_long_outlived_is_not_blamed():
    failure = failure_of("sh: line 1: ccache: command not found\n" + LATER * 6)
    assert "ccache" not in failure.excerpt + failure.next_step


def test_a_traceback_that_reports_a_failed_command_does_not_hide_why():
    log = "sh: line 1: cmake: command not found\n"
    log += traceback("subprocess.CalledProcessError: Command 'cmake' returned non-zero exit status")
    assert failure_of(log + LATER).next_step.endswith('\n    requires = ["cmake"]')


def test_a_chain_of_tracebacks_keeps_its_first_exception():
    log = traceback("ModuleNotFoundError: No module named 'torch'", "      ")
    log += "\n      During handling of the above exception, another exception occurred:\n\n"
    failure = failure_of(log + traceback("RuntimeError: see the manual", "      ") + LATER)
    assert "No module named 'torch'" in failure.excerpt and "see the manual" in failure.excerpt
    assert "set `torch`" in failure.next_step


def test_errors_of_a_build_that_ended_well_do_not_explain_a_later_step():
    log = f"{ERROR}\nSuccessfully built lib.whl\n{LATER}"
    assert ERROR not in failure_of(log).excerpt


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (f"{KILLED}\n{LATER}{ERROR}", True),
        (f"{ERROR}\n{LATER}{KILLED}", False),
        ("torch.OutOfMemoryError: CUDA out of memory", False),
    ],
)
def test_a_retry_is_asked_for_only_when_memory_was_the_first_cause(log, expected):
    assert read(log).out_of_memory is expected


@pytest.mark.parametrize(
    ("missing", "job", "advice"),
    [
        ("cuda_profiler_api.h", {}, 'add "profiler-api" to `cuda-libs`'),
        ("cudnn_graph.h", {"cuda_libs": ("cudnn=8",)}, "this version lacks it"),
        ("cuda_runtime.h", {"cuda": "cpu", "toolkit": None}, "set `cuda`"),
        ("torch/extension.h", {}, "set `torch`"),
        ("pybind11/pybind11.h", {}, 'add "pybind11" to `requires`'),
        ("generated/table.h", {}, "`include`"),
    ],
)
def test_the_cure_for_a_header_fits_the_job(missing, job, advice):
    log = f"a.cu:1:10: fatal error: {missing}: No such file or directory"
    assert advice in failure_of(log, **job).next_step


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("cublasLt", "only the headers"),
        ("cuda", "stubs"),
        ("glog", "libglog.so to `packages`"),
        ("cutensor", "libcutensor.so to `packages`"),  # CUDA's, but none of `cuda-libs`
    ],
)
def test_the_cure_for_a_library_fits_the_job(name, advice):
    log = f"/usr/bin/ld: cannot find -l{name}: No such file or directory"
    assert advice in failure_of(log, cuda_libs=("cublas-headers",)).next_step


def test_following_the_cure_for_a_library_keeps_those_that_were_discovered(tmp_path):
    files = PLAIN | {"a.cu": "#include <cudnn.h>"}
    discovered = first_job(tmp_path, files=files).cuda_libs
    cure = failure_of("ld: cannot find -lcufft", cuda_libs=discovered).next_step
    assert first_job(tmp_path, cure.splitlines()[-1], files).cuda_libs == ("cudnn", "cufft")


@pytest.mark.parametrize(
    ("module", "job", "advice"),
    [
        ("torch", {}, "set `torch`"),
        ("torch._six", {"torch": "2.5.1"}, "this torch has no torch._six"),
        ("setuptools.command.test", {}, "name a version that has it"),
    ],
)
def test_a_missing_part_of_a_package_is_not_taken_for_the_package(module, job, advice):
    log = traceback(f"ModuleNotFoundError: No module named '{module}'")
    assert advice in failure_of(log, **job).next_step


@pytest.mark.parametrize(
    ("error", "missing", "line"),
    [
        ("RuntimeError: PyTorch is required", ["torch", "ninja"], 'torch = "2.6"'),
        ("NameError: name 'np' is not defined", ["numpy", "distro"], '["own", "numpy"]'),
        ("SystemError: returned a result with an exception set", ["numpy"], '["own", "numpy"]'),
        ("NameError: name 'typo' is not defined", ["ConfigParser"], "read the log"),
        ("RuntimeError: set MY_SDK first", ["ninja"], "read the log"),
    ],
)
def test_an_import_that_the_project_caught_is_named_if_it_explains_the_error(error, missing, line):
    reader = read(traceback(error), requires=("own",))
    assert reader.failure("failed", "read the log", missing).next_step.endswith(line)


@pytest.mark.parametrize(
    "error",
    [
        "error: can't find Rust compiler",
        "FileNotFoundError: [Errno 2] No such file or directory: 'cargo'",
        "  Caused by: Cargo metadata failed. Do you have cargo in your PATH?",
        "/bin/sh: line 1: cargo: command not found",
    ],
)
def test_a_missing_cargo_is_cured_by_rust(error):
    assert failure_of(error, packages=("glog",)).next_step.endswith('packages = ["glog", "rust"]')


def test_an_empty_architecture_is_explained():
    log = traceback("ValueError: Unknown CUDA arch () or GPU not supported")
    assert "`gpu-archs`" in failure_of(log).next_step


def test_a_chosen_compiler_that_nvcc_refuses_gets_the_version_that_works():
    log = "crt/host_config.h:143:2: error: #error -- unsupported GNU version! gcc versions later"
    assert 'gcc = "11"' in failure_of(log, gcc="14").next_step
    assert "set `cuda`" in failure_of(log, gcc="14", cuda="cpu", toolkit=None).next_step


@pytest.mark.parametrize("start", ["", ERROR, "CMake Error:", "Traceback (most recent call last):"])
def test_memory_stays_bounded(start):
    reader = read(start)
    tracemalloc.start()
    for number in range(250):
        reader.feed(f"  {number} " + "x " * 25_000)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 600_000 and len(reader.failure("failed").excerpt) < 10_000


@given(st.lists(st.sampled_from([*HARMLESS, *traceback("E").splitlines(), "", "CMake Warning:"])))
def test_a_compiler_error_is_found_whatever_came_before(lines):
    assert ERROR in failure_of("\n".join([*lines, ERROR, LATER])).excerpt


def test_a_wheel_that_fails_a_check_gets_the_cure_of_its_build():
    build = make_job().build
    assert cure_for_checks({"gpu-archs"}, build).endswith("force-gpu-archs = true")

    def cure(*modules, log=""):
        seen = Observed(missing_modules=modules, log_lines=lines_to_check([log]))
        return failed_import_cure({"device-code"}, seen, build)

    assert cure("numpy").endswith('requires = ["numpy"]')
    assert cure("distro") is None
    assert cure("vecs", "distro", log="No module named 'vecs'").endswith('requires = ["vecs"]')
