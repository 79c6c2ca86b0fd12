"""a * x + y as a torch operator."""

import torch

from . import _C  # noqa: F401 - registers the operator

__version__ = "1.0.0"


def axpy(a, x, y):
    return torch.ops.axpy_ops.axpy(a, x, y)
