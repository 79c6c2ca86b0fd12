"""a * x + y for sequences of numbers, such as one-dimensional Paddle tensors."""

from array import array

from . import _binding


def axpy(a, x, y, on_gpu=False):
    result = array("f", map(float, y))
    _binding.axpy(a, array("f", map(float, x)), result, on_gpu)
    return result.tolist()
