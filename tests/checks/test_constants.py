"""The checks that read a binary's constant strings."""

import pytest

from tests.checks.making import only
from tests.wheels.making import (
    NEW_PYBIND11,
    NUMPY_1_API,
    NUMPY_2_API,
    OLD_PYBIND11,
    PLATFORM,
    compiled,
    naming,
    needing,
    using_numpy,
)

OPENS = "opened-libraries demo/.*: opens libcudart.so, a name that only a toolkit has"


@pytest.mark.parametrize(
    ("texts", "requires", "patterns"),
    [
        (NUMPY_1_API, ["numpy>=1.21"], ["error numpy-requirement .* the C API of NumPy 1"]),
        (OLD_PYBIND11, ["numpy"], ["error numpy-requirement .* a pybind11 older than 2.12"]),
        (OLD_PYBIND11, [], ["warning numpy-requirement"]),
        (NUMPY_1_API, ["numpy", "numpy<2"], []),
        (NUMPY_2_API, ["numpy"], []),
        (NEW_PYBIND11, ["numpy"], []),
    ],
)
def test_a_binary_from_before_numpy_2_must_rule_it_out(found, texts, requires, patterns):
    files = {"demo/liba.so": using_numpy(*texts)}
    only(found(files, requires=requires, tag=f"cp311-cp311-{PLATFORM}"), *patterns)
    only(found(files, requires=requires, tag=f"cp38-cp38-{PLATFORM}"))


@pytest.mark.parametrize(
    ("texts", "runtime", "patterns"),
    [
        (["libcudart.so"], "pip", [f"error {OPENS}; open libcudart.so.12 instead"]),
        (["libcudart.so"], "torch", [f"error {OPENS}"]),
        (["libcudart.so"], "system", [f"warning {OPENS}"]),
        (["libcudart.so", "libcudart.so.12"], "pip", []),
        (["libcudart.so", "libcudart.so.%d"], "pip", []),
        (["libplain.so", "cannot open libcudart.so here"], "pip", []),
    ],
)
def test_a_library_of_cuda_must_be_opened_with_its_version(found, texts, runtime, patterns):
    files = {"demo/liba.so": needing("libcudart.so.12", source=naming(*texts), flags=["-nostdlib"])}
    only(found(files, cuda_runtime=runtime), *patterns)


def test_a_name_counts_only_where_it_is_opened_and_absent(found):
    only(found({"demo/liba.so": compiled(naming("libcudart.so", calls="log_it"))}))
    code = b"import ctypes\ndef load():\n    return ctypes.CDLL('libcudart.so')"
    only(found({"demo/a.py": code}, requires=["nvidia-cuda-runtime-cu12"]), f"error {OPENS}")
    only(found({"demo/a.py": code, "demo/libcudart.so": needing()}, cuda_runtime="pip"))
    only(found({"demo/a.py": code}, cuda_runtime="pip"), f"warning {OPENS}")
    tried = b"try:\n    CDLL('libcudart.so')\nexcept OSError:\n    pass"
    only(found({"demo/a.py": tried}, cuda_runtime="pip"))
