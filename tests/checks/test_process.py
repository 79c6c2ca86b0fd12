"""What a library does to the process that loads it."""

import pytest

from tests.checks.making import only
from tests.wheels.making import ANSWER, FLUSH, compiled, fast_math, stub


@pytest.mark.parametrize("flags", [(), ("-s",), ("-fuse-ld=gold",)])
def test_start_up_code_that_flushes_subnormals_is_found(found, flags):
    only(found({"demo/libx.so": fast_math(*flags)}), "warning arithmetic-mode .*subnormal")


def test_lower_precision_is_found(found):
    only(found({"demo/libx.so": compiled(ANSWER, "-mpc64")}), "warning arithmetic-mode .*-mpc64")


def test_a_function_that_flushes_on_request_is_no_finding(found):
    only(found({"demo/libx.so": compiled(f"void flush(void) {{ {FLUSH} }}", "-O2")}))


@pytest.mark.parametrize(
    ("symbol", "runtime"),
    [("__cxa_throw", "C.. run-time"), ("malloc", "allocator"), ("GOMP_parallel", "OpenMP")],
)
def test_symbols_of_a_run_time_library_must_be_hidden(found, symbol, runtime):
    code = f'void own(void) __asm__("{symbol}"); void own(void) {{}}'
    only(found({"demo/libx.so": compiled(code)}), f"warning runtime-symbols .*{runtime}.*{symbol}")
    only(found({"demo/libx.so": compiled(code, "-fvisibility=hidden")}))
    only(found({"demo.libs/libgomp-1a2b3c4d.so.1": compiled(code)}))


def test_a_copy_of_a_system_library_under_its_own_name_is_found(found):
    files = {"demo/libstdc++.so.6": stub("libstdc++.so.6")}
    only(found(files), "warning runtime-symbols .*place of the system's")
