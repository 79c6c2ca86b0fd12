import os

import torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

if torch.version.cuda and (CUDA_HOME or os.environ.get("FORCE_CUDA") == "1"):
    extension = CUDAExtension(
        "axpy_ops._C", ["csrc/ops.cpp", "csrc/kernel.cu"], define_macros=[("WITH_CUDA", None)]
    )
else:
    extension = CppExtension("axpy_ops._C", ["csrc/ops.cpp"])

setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
