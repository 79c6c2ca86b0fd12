from array import array

from sycl_axpy import axpy

x, y = array("f", [1, 2, 3]), array("f", [10, 20, 30])
axpy(2, x, y)
assert list(y) == [12, 24, 36], y
print("the kernel gave", list(y))
