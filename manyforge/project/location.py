"""Where the package is, if not at the top of the folder that was named, and how far it reaches."""

import os
import re
from pathlib import Path

from manyforge.errors import UsageError
from manyforge.project.build import Build
from manyforge.project.fact import Fact
from manyforge.project.gaps import note_gap
from manyforge.project.metadata import Package
from manyforge.project.project import Project
from manyforge.project.reach import reached
from manyforge.source.git import checkout_around

DEEPEST_PACKAGE = 4
MOST_PACKAGES = 50


def inner_packages(tree: Path, *, may_pass_stub: bool) -> list[Fact[str]]:
    """List the packages below a top that has none, or only a stub. The one to build is first."""
    top = Package(tree, ".")
    is_stub = may_pass_stub and top.declaration and top.compiles_nothing
    if top.declaration and not is_stub:
        return []
    folders = Project(tree).sources.package_folders
    inner = [folder for folder in folders if folder != "." and folder.count("/") < DEEPEST_PACKAGE]
    for folder in inner[MOST_PACKAGES:][:1]:
        note_gap(folder, f"is past the first {MOST_PACKAGES} packages")
    project = Project(tree, (".", *inner[:MOST_PACKAGES]))
    builds = list(filter(_is_package, map(project.build_of, inner[:MOST_PACKAGES])))
    best = [build for build in builds if _compiles(build) and build.kernels] if is_stub else builds
    for is_better in (_compiles, _has_cuda_sources, _names_cuda):
        best = list(filter(is_better, best)) or best
    if len(best) > 1:
        raise _several(tree, _declarations(best))
    return _declarations([*best, *(build for build in builds if build not in best)]) if best else []


def _declarations(builds: list[Build]) -> list[Fact[str]]:
    return [declared for build in builds if (declared := build.package.declaration)]


def _is_package(build: Build) -> bool:
    """Not every setup.py builds one, and a template's pyproject.toml may not even be TOML."""
    package = build.package
    try:
        if package.scripts and not package.pyproject.keys() & {"build-system", "project"}:
            return bool(re.search(r"setuptools|distutils|skbuild|\bsetup\(", package.script_text))
        return package.declaration is not None
    except UsageError:
        return False


def _compiles(build: Build) -> bool:
    return not build.package.compiles_nothing


def _has_cuda_sources(build: Build) -> bool:
    return bool(build.kernels or build.cuda_libs)


def _names_cuda(build: Build) -> bool:
    """Packages that share their sources may differ in whether they ask for CUDA."""
    package = build.package
    said = f"{package.script_text} {package.tool('scikit-build', 'cmake')} {package.cargo}"
    own_kernels = any(name.startswith(f"{package.folder}/") for name in build.kernels)
    return own_kernels or bool(re.search(r"(?i)cuda|nvcc", said))


def _several(tree: Path, found: list[Fact[str]]) -> UsageError:
    lines = "".join(f'\n         path = "{package.value}"  # {package.place}' for package in found)
    return UsageError(
        f'"{tree.absolute()}" holds several packages that could be meant:{lines}',
        next_step="put one of these lines in manyforge.toml, or name that folder as the project; "
        "to build them all, put each under a [stage.NAME] of its own",
    )


def wider_root(tree: Path, folder: str) -> Fact[Path] | None:
    """The folder above `tree` that a job must copy, if the build names files outside `tree`."""
    outside = [fact for fact in reached(Package(tree, folder)) if fact.value.startswith("..")]
    if not outside:
        return None
    tree = tree.resolve()
    git = checkout_around(tree)
    for named in outside:
        around = Path(os.path.commonpath([tree, os.path.normpath(tree / named.value)]))
        if git and around.is_relative_to(git.top) and around != tree:
            return named.showing(git.top)
    if git:
        return None
    # Without a repository to mark the project's edge, only compiled sources are proof enough.
    compiled = [
        fact
        for fact in outside
        if re.search(r"\.(cu|c|cc|cpp|cxx)$", fact.value)
        or (tree / fact.value / "CMakeLists.txt").is_file()
    ]
    paths = [os.path.normpath(tree / fact.value) for fact in compiled]
    return compiled[0].showing(Path(os.path.commonpath([tree, *paths]))) if compiled else None
