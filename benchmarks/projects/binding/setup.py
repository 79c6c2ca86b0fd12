from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    packages=[],
    ext_modules=[CUDAExtension("bench_binding", ["leaky.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
