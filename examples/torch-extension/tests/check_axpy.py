"""Compares the operator with torch's own arithmetic: on the CPU, and on a GPU if there is one."""

import os
from importlib.metadata import version

import axpy_ops
import torch

assert axpy_ops.__version__ == version("axpy-ops"), "__version__ lacks the wheel's label"

# Where manyforge sees a GPU, one that a CUDA build of torch cannot use is a failure.
gpu_visible = os.environ.get("MANYFORGE_GPU_VISIBLE") == "1" or torch.cuda.is_available()
x, y = torch.randn(1000, 3).t(), torch.randn(3, 1000)
for device in ["cpu", "cuda"] if gpu_visible and torch.version.cuda else ["cpu"]:
    result = axpy_ops.axpy(2.5, x.to(device), y.to(device))
    assert result.device.type == device
    torch.testing.assert_close(result.cpu(), 2.5 * x + y)
    print(f"the operator's result on {device} is right")
