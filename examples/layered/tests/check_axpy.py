"""Usage: check_axpy.py MODULE. Tries its axpy on the CPU, and on a GPU if there is one."""

import importlib
import os
import sys

import layered_demo

axpy = importlib.import_module(sys.argv[1]).axpy
# Small whole numbers are exact in single precision, so results can be compared for equality.
x = [float(i) for i in range(1000)]
y = [float(i % 7) for i in range(1000)]

on_cpu = axpy(3.0, x, y)
assert on_cpu == [3.0 * x[i] + y[i] for i in range(1000)], "the CPU's result is wrong"

# Where manyforge sees a GPU, one that the library cannot use is a failure.
if os.environ.get("MANYFORGE_GPU_VISIBLE") == "1" or layered_demo.gpu_count():
    assert axpy(3.0, x, y, on_gpu=True) == on_cpu, "the kernel's result differs from the CPU's"
    print("the kernel's result equals the CPU's")
else:
    print("no GPU: tried the CPU path only")
