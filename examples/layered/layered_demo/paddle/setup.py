from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

core = Path(find_spec("layered_demo").origin).parent

setup(
    ext_modules=[
        Extension(
            "layered_demo.paddle._binding",
            ["binding.c"],
            include_dirs=[str(core / "include")],
            library_dirs=[str(core / "lib")],
            libraries=["layered_core"],
        )
    ]
)
