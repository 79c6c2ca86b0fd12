import os
from array import array

from hip_axpy import axpy

x, y = array("f", [1, 2, 3]), array("f", [10, 20, 30])
try:
    axpy(2, x, y)
except RuntimeError as error:
    assert os.environ.get("MANYFORGE_GPU_VISIBLE") == "0", error
    assert str(error) in ("hipErrorNoDevice", "hipErrorInvalidDevice"), error
    print("HIP answers, and has no GPU here")
else:
    assert list(y) == [12, 24, 36], y
