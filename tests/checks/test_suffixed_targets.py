"""Targets that the tests' toolkit is too old to compile for, in fatbins that are written here."""

import struct

import pytest

from manyforge.binaries.fatbin import MAGIC
from tests.checks.making import only

SUFFIXES = {"a": 0x100000, "f": 0x200000}


@pytest.mark.parametrize(
    ("suffix", "promise", "runs"),
    [("a", "10.0", True), ("a", "10.3", False), ("f", "10.3", True), ("f", "12.0", False)],
)
def test_code_for_one_gpu_or_family_serves_no_other(found, suffix, promise, runs):
    entry = struct.pack("<H2xLQ12xL8xQ", 2, 48, 8, 100, SUFFIXES[suffix]) + bytes(8)
    files = {"demo/a.fatbin": struct.pack("<4sHHQ", MAGIC, 1, 16, len(entry)) + entry}
    lack = f"error gpu-archs : has no code that runs on {promise}; .* for 10.0{suffix} "
    only(found(files, gpu_archs=(promise,)), *[lack] * (not runs))
