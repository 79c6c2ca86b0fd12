"""Calls nvcc for one file after another, as many hand-written builds do."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

NVCC = os.environ.get("PYTORCH_NVCC", "nvcc").split()  # where the peer puts its cache
FLAGS = ["-O2", "-lineinfo", "-gencode=arch=compute_80,code=sm_80", "-Xcompiler=-fPIC"]


class WithKernels(build_ext):
    def build_extension(self, extension):
        self.mkpath(self.build_temp)
        for source in sorted(Path("src").glob("*.cu")):
            extension.extra_objects.append(f"{self.build_temp}/{source.stem}.o")
            self.spawn([*NVCC, *FLAGS, "-c", str(source), "-o", extension.extra_objects[-1]])
        super().build_extension(extension)


module = Extension("bench_serial", ["src/module.cpp"], libraries=["cudart_static", "rt"])
setup(ext_modules=[module], packages=[], cmdclass={"build_ext": WithKernels})
