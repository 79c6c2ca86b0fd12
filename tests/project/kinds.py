"""One small project of each kind, as users write them."""

KERNEL = "__global__ void twice(float *x) { x[threadIdx.x] *= 2; }\n"
TORCH_KERNEL = f"#include <torch/extension.h>\n{KERNEL}"
CUDA_CMAKE = "cmake_minimum_required(VERSION 3.25)\nproject(demo LANGUAGES CXX CUDA)\n"


def pyproject(backend, *requires, more=""):
    system = f"[build-system]\nrequires = {list(requires)}\nbuild-backend = '{backend}'\n"
    return f"{system}[project]\nname = 'demo'\nversion = '1.0'\n{more}\n"


def setup_py(head="", arguments=""):
    call = f"setup(name='demo', ext_modules=[Extension('demo', ['k.cu'])], {arguments})"
    return f"from setuptools import Extension, setup\n{head}\n{call}\n"


def setuptools(head="", arguments="", **more):
    return {"setup.py": setup_py(head, arguments), "k.cu": KERNEL, **more}


def torch_extension(requirement=None, more=""):
    files = setuptools("from torch.utils.cpp_extension import CUDAExtension") | {
        "k.cu": TORCH_KERNEL
    }
    if requirement:
        files["pyproject.toml"] = pyproject(
            "setuptools.build_meta", "setuptools", requirement, more=more
        )
    return files


def scikit_build_core(more="", cmake=CUDA_CMAKE):
    packaging = pyproject("scikit_build_core.build", "scikit-build-core", more=more)
    return {"pyproject.toml": packaging, "CMakeLists.txt": cmake, "k.cu": KERNEL}


def scikit_build(cmake=CUDA_CMAKE):
    script = "from skbuild import setup\nsetup(name='demo', packages=['demo'])\n"
    return {"setup.py": script, "CMakeLists.txt": cmake, "k.cu": KERNEL}


def meson_python(more="", options=""):
    return {
        "pyproject.toml": pyproject("mesonpy", "meson-python", more=more),
        "meson.build": "project('d', 'cuda')\nextension_module('k', 'k.cu', limited_api: '3.10')",
        "meson.options": options,
        "k.cu": KERNEL,
    }


def maturin(more="", pyo3="[]", features=""):
    cargo = f"[dependencies]\npyo3 = {{ version = '0.27', features = {pyo3} }}\n" if pyo3 else ""
    return {
        "pyproject.toml": pyproject("maturin", "maturin>=1", more=more),
        "Cargo.toml": f"[package]\nname = 'demo'\n{cargo}[features]\n{features}",
        "kernels/k.cu": KERNEL,
    }


def hatch(hook):
    more = "[tool.hatch.build.targets.wheel.hooks.custom]"
    packaging = pyproject("hatchling.build", "hatchling", more=more)
    return {"pyproject.toml": packaging, "hatch_build.py": hook, "k.cu": KERNEL}


def poetry(script):
    more = "[tool.poetry.build]\nscript = 'build_ext.py'"
    packaging = pyproject("poetry.core.masonry.api", "poetry-core", more=more)
    return {"pyproject.toml": packaging, "build_ext.py": script, "k.cu": KERNEL}


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}
