"""Whether one wheel serves many Pythons, as each back end declares it."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from manyforge.project.fact import Fact
from manyforge.project.metadata import Package
from manyforge.project.scripts import UNREAD, Script
from manyforge.settings.fields import as_list
from manyforge.toml_file import table_at

# A script that asks these may declare a tag for some builds only, and we cannot tell which.
_OPEN_QUESTION = re.compile(rf"environ|getenv|argv|(?i:env)\w*\(|{UNREAD}")
_TORCH_VERSION = re.compile(r"(?i)torch.*?>=? .*?(\d)(?:\.|, )(\d+)")
_PYTHON_VERSION = re.compile(r"version_info.*?>=? \(3, (\d+)")


@dataclass(frozen=True)
class DeclaredTag:
    tag: Literal["py3-none", "abi3"]
    oldest_python: str = ""  # older ones get a wheel each
    oldest_torch: str = ""
    refuses_older: bool = False  # older Pythons get no wheel at all


def declared_tag(package: Package) -> Fact[DeclaredTag] | None:
    readers = (_scikit_build_core, _py_build_cmake, _meson, _maturin, _bdist_wheel, _scripts)
    return next((found for read in readers for found in read(package)), None)


def _from_api(api: str) -> DeclaredTag | None:
    if found := re.fullmatch(r"cp3(\d\d?)", api):
        return DeclaredTag("abi3", f"3.{found[1]}")
    return DeclaredTag("py3-none") if re.fullmatch(r"(py2\.)?py3\d*", api) else None


def _scikit_build_core(package: Package) -> Iterator[Fact[DeclaredTag]]:
    settings = package.tool("scikit-build")
    tag = _from_api(str(table_at(settings, "wheel").get("py-api")))
    changing = [
        override for override in as_list(settings.get("overrides", [])) if "py-api" in str(override)
    ]
    if tag and all("abi-flags" in str(override) for override in changing):
        yield package.file("pyproject.toml").fact(tag, "py-api")


def _py_build_cmake(package: Package) -> Iterator[Fact[DeclaredTag]]:
    wheel = package.tool("py-build-cmake", "wheel")
    oldest = wheel.get("abi3_minimum_cpython_version", 32)
    apis = {"abi3": f"cp{oldest}", "none": "py3" if wheel.get("python_tag") == ["py3"] else ""}
    if tag := _from_api(apis.get(str(wheel.get("python_abi")), "")):
        yield package.file("pyproject.toml").fact(tag, "python_abi")


def _meson(package: Package) -> Iterator[Fact[DeclaredTag]]:
    if package.tool("meson-python").get("limited-api") is True:
        oldest = re.search(r"limited_api\s*:\s*'(3\.\d+)'", package.meson.text)
        tag = DeclaredTag("abi3", oldest[1] if oldest else "", refuses_older=True)
        yield package.file("pyproject.toml").fact(tag, "limited-api")


def _maturin(package: Package) -> Iterator[Fact[DeclaredTag]]:
    if package.backend != "maturin":
        return
    settings, cargo = package.tool("maturin"), package.cargo
    if settings.get("bindings") in ("cffi", "uniffi", "bin") and "pyo3" not in str(cargo):
        yield package.file("pyproject.toml").fact(DeclaredTag("py3-none"), "bindings")
    enabled = cargo_features(package)
    pyo3 = table_at(cargo, "dependencies", "pyo3")
    shared = table_at(package.toml(package.cargo_workspace), "workspace", "dependencies", "pyo3")
    for table in (pyo3, shared) if pyo3.get("workspace") else (pyo3,):
        enabled += [f"pyo3/{name}" for name in as_list(table.get("features", []))]
    if found := re.findall(r"pyo3/abi3(?:-py3(\d+))?", " ".join(enabled)):
        oldest = min((int(minor) for minor in found if minor), default=None)
        tag = DeclaredTag("abi3", f"3.{oldest}" if oldest else "", refuses_older=True)
        files = map(
            package.file, ("pyproject.toml", package.cargo_manifest, package.cargo_workspace)
        )
        yield from (file.fact(tag, "abi3") for file in files if "abi3" in file.text)


def cargo_features(package: Package) -> list[str]:
    """The features that maturin builds with, and the features that those turn on."""
    settings, features = package.tool("maturin"), table_at(package.cargo, "features")
    enabled = [
        feature for feature in as_list(settings.get("features", [])) if isinstance(feature, str)
    ]
    enabled += features if settings.get("all-features") else ()
    enabled += () if settings.get("no-default-features") else ("default",)
    for name in enabled:  # grows meanwhile
        enabled += [
            str(feature)
            for feature in as_list(features.get(name, []))
            if str(feature) not in enabled
        ]
    return enabled


def _bdist_wheel(package: Package) -> Iterator[Fact[DeclaredTag]]:
    in_cfg: Mapping[str, str] = dict(package.setup_cfg).get("bdist_wheel", {})
    tables = {"setup.cfg": in_cfg, "pyproject.toml": package.tool("distutils", "bdist_wheel")}
    for file, table in tables.items():
        if tag := _from_api(str(table.get("py_limited_api") or table.get("py-limited-api"))):
            yield package.file(file).fact(tag, "py.limited.api")


def _scripts(package: Package) -> Iterator[Fact[DeclaredTag]]:
    for script in package.scripts:
        for tag, node in _tags_in(script):
            conditions = script.conditions(node)
            if _OPEN_QUESTION.search(conditions):
                continue
            python, torch = _PYTHON_VERSION.search(conditions), _TORCH_VERSION.search(conditions)
            oldest_python = f"3.{python[1]}" if python else tag.oldest_python
            oldest_torch = f"{torch[1]}.{torch[2]}" if torch else ""
            yield script.fact(DeclaredTag(tag.tag, oldest_python, oldest_torch), node)


def _tags_in(script: Script) -> Iterator[tuple[DeclaredTag, ast.AST]]:
    for value in map(script.resolved, script.given("py_limited_api")):
        yield from ((tag, node) for text, node in script.texts(value) if (tag := _from_api(text)))
    # bdist_wheel's method, and the key of a hatch hook's build data.
    methods = (node for node in script.nodes if isinstance(node, ast.FunctionDef))
    for place in (
        *(method for method in methods if method.name == "get_tag"),
        *script.given("tag"),
    ):
        words = {word: node for text, node in script.texts(place) for word in text.split("-")}
        apis = [tag for word in words if (tag := _from_api(word))]
        if "abi3" in words:
            yield (
                next((api for api in apis if api.tag == "abi3"), DeclaredTag("abi3")),
                words["abi3"],
            )
        elif "none" in words and DeclaredTag("py3-none") in apis:
            yield DeclaredTag("py3-none"), words["none"]
