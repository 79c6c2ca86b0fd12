"""A few operations on CUDA tensors."""

import torch  # noqa: F401  # loads the libraries that the extension needs

from bench_torch._native import differences, leaky, row_sums, transposed

__all__ = ["differences", "leaky", "row_sums", "transposed"]
