"""a * x + y on a GPU or a CPU. ctypes loads the core, so one wheel serves every Python."""

import ctypes
from pathlib import Path

_FLOATS = ctypes.POINTER(ctypes.c_float)
_core = ctypes.CDLL(str(Path(__file__).parent / "lib" / "liblayered_core.so"))
_core.layered_axpy.argtypes = [ctypes.c_float, _FLOATS, _FLOATS, ctypes.c_size_t, ctypes.c_int]
_core.layered_axpy.restype = ctypes.c_char_p


def gpu_count():
    return _core.layered_gpu_count()


def axpy(a, x, y, on_gpu=False):
    if len(x) != len(y):
        raise ValueError("x and y differ in length")
    floats = ctypes.c_float * len(x)
    result = floats(*y)
    error = _core.layered_axpy(a, floats(*x), result, len(x), on_gpu)
    if error:
        raise RuntimeError(error.decode())
    return list(result)
