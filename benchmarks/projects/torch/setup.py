from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = ["csrc/bindings.cpp", *sorted(map(str, Path("csrc").glob("*.cu")))]
version = ("BENCH_VERSION", "0")  # every file gets it, and one uses it
setup(
    packages=["bench_torch"],
    ext_modules=[CUDAExtension("bench_torch._native", sources, define_macros=[version])],
    cmdclass={"build_ext": BuildExtension},
)
