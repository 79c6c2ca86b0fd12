from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sources = ["csrc/bindings.cpp", *sorted(map(str, Path("csrc").glob("*.cu")))]
setup(
    packages=["bench_torch"],
    ext_modules=[CUDAExtension("bench_torch._native", sources)],
    cmdclass={"build_ext": BuildExtension},
)
