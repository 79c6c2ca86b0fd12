"""a * x + y for one-dimensional torch tensors."""

import layered_demo
import torch


def axpy(a, x, y):
    return torch.tensor(layered_demo.axpy(a, x.tolist(), y.tolist(), x.is_cuda), device=x.device)
