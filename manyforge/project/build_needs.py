"""What a build needs and does not declare."""

import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.model.versions import numbers
from manyforge.project.fact import Fact
from manyforge.project.metadata import Package

# By module. Only these are ever installed: any other name may be a stranger's package on PyPI.
_DISTRIBUTIONS = {
    **{name: name for name in ("cffi", "cmake", "nanobind", "ninja", "numpy", "packaging")},
    **{name: name for name in ("psutil", "pybind11", "pythran", "requests", "scipy", "six")},
    **{name: name for name in ("jinja2", "toml", "tomli", "versioneer", "wheel")},
    "Cython": "cython",
    "cmake_build_extension": "cmake-build-extension",
    "pkg_resources": "setuptools<81",
    "setuptools_cuda_cpp": "setuptools-cuda-cpp",
    "setuptools_rust": "setuptools-rust",
    "setuptools_scm": "setuptools-scm",
    "skbuild": "scikit-build",
    "typing_extensions": "typing-extensions",
    "yaml": "pyyaml",
}
_BY_SOURCE = {".pyx": "cython", ".i": "swig"}
_BY_CMAKE_PACKAGE = {"pybind11": "pybind11", "nanobind": "nanobind", "SWIG": "swig"}


def undeclared_requirements(package: Package) -> list[Fact[str]]:
    declared = {canonicalize_name(fact.value.name): fact.value for fact in package.build_requires}
    if "oldest-supported-numpy" in declared:
        declared[canonicalize_name("numpy")] = Requirement("numpy")
    found: dict[str, Fact[str]] = {}
    for need in _needs(package):
        wanted = Requirement(need.value)
        own = declared.get(canonicalize_name(wanted.name))
        if own is None or (wanted.specifier and _lacks_upper_bound(own)):
            found.setdefault(need.value, need)
    if not declared:
        found.pop("wheel", None)  # a bare setup.py gets it anyway
    return list(found.values())


def for_old_torch(package: Package, torch: str | None) -> list[Fact[str]]:
    """Before 2.2, torch's extension builder imports a part of pkg_resources that is gone."""
    if torch is None or numbers(torch) >= (2, 2):
        return []
    files = [script.file for script in package.scripts if "cpp_extension" in script.file.text]
    return [file.fact("setuptools<70", "cpp_extension") for file in files[:1]]


def _lacks_upper_bound(requirement: Requirement) -> bool:
    return all(bound.operator in (">", ">=", "!=") for bound in requirement.specifier)


def _needs(package: Package) -> Iterator[Fact[str]]:
    is_bare = not package.build_requires
    for script in package.scripts:
        for found in script.imports:
            module, how = found.value.module.partition(".")[0], found.value
            is_own = package.file(f"{module}.py").text or package.file(f"{module}/__init__.py").text
            # Trust declared requirements, and skip conditional imports.
            sometimes = how.optional or (how.in_function and (script.is_helper or not is_bare))
            if module in _DISTRIBUTIONS and not (sometimes or is_own):
                yield found.showing(_DISTRIBUTIONS[module])
        for text, node in script.texts() if is_bare and not script.is_helper else ():
            ending = re.search(r"\w(\.\w+)$", text)
            if ending and ending[1] in _BY_SOURCE:
                yield script.fact(_BY_SOURCE[ending[1]], node)
    for command in package.cmake if is_bare else ():
        if command.name == "find_package" and "REQUIRED" in command.words:
            if name := _BY_CMAKE_PACKAGE.get(command.words[0]):
                yield command.place.showing(name)
            elif "NumPy" in command.words:
                yield command.place.showing("numpy")


def rust(package: Package) -> Fact[str] | None:
    """The conda-forge package with cargo and rustc, if the build runs them."""
    builders = ("maturin", "setuptools-rust")
    declared = (
        fact for fact in package.build_requires if canonicalize_name(fact.value.name) in builders
    )
    imports = (found for script in package.scripts for found in script.imports)
    imported = (found for found in imports if found.value.module.startswith("setuptools_rust"))
    return next((fact.showing("rust") for fact in (*declared, *imported)), None)
