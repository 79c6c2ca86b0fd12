"""A project that cibuildwheel builds needs nothing but `init`, whatever its back end."""

from textwrap import dedent

import pytest

from tests.helpers import commit_all, git, manyforge, write_files
from tests.run.projects import NATIVE, files_in, member, run

pytestmark = pytest.mark.docker

PROJECT = """
    [project]
    name = "tiny"
    dynamic = ["version"]
    [project.optional-dependencies]
    cuda = []
    test = ["six"]
    [tool.cibuildwheel]
    build = "cp311-manylinux*"
    environment = { WANTED = "42" }
    before-all = "echo \\"#define ANSWER $WANTED\\" > answer.h"
    test-extras = ["cuda", "test"]
    test-sources = ["check.py"]
    test-command = "python check.py"
"""
SOURCES = {
    "tiny.c": NATIVE["tiny.c"],
    "answer.h": "#define ANSWER 0\n",
    "check.py": "import six, tiny\nassert tiny.answer() == 42\n",
}
BACK_ENDS = {
    "scikit-build-core": {
        "pyproject.toml": """
            [build-system]
            requires = ["scikit-build-core", "setuptools-scm"]
            build-backend = "scikit_build_core.build"
            [tool.scikit-build]
            metadata.version.provider = "scikit_build_core.metadata.setuptools_scm"
            [tool.setuptools_scm]
        """,
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(tiny LANGUAGES C)
            find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
            python_add_library(tiny MODULE tiny.c WITH_SOABI)
            install(TARGETS tiny DESTINATION .)
        """,
    },
    "meson-python": {
        "pyproject.toml": """
            [build-system]
            requires = ["meson-python"]
            build-backend = "mesonpy"
        """,
        "meson.build": """
            project('tiny', 'c', version: run_command(
                'git', 'describe', '--tags', '--dirty', check: true).stdout().strip().substring(1))
            import('python').find_installation(pure: false).extension_module(
                'tiny', 'tiny.c', install: true)
        """,
    },
}
SETUPTOOLS = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools", "setuptools-scm"]
        [tool.setuptools_scm]
    """,
    "setup.py": """
        import pathlib, sys
        from setuptools import Extension, setup
        from setuptools.command.build_ext import build_ext
        class Stamping(build_ext):
            def run(self):
                pathlib.Path("stamp.txt").write_text(sys.version)
                super().run()
        setup(packages=["tables"], ext_modules=[Extension("tiny", ["tiny.c"])],
              cmdclass={"build_ext": Stamping})
    """,
    "stamp.txt": "",
    "tables/__init__.py": "",
    "tables/known-only-to-git.txt": "data",
}


def tagged(folder, files):
    pyproject = dedent(files["pyproject.toml"]) + dedent(PROJECT)
    commit_all(write_files(folder, SOURCES | files | {"pyproject.toml": pyproject}))
    git(folder, "tag", "v2.3")
    return folder


def wheel(python):
    return f"tiny-2.3-{python}-{python}-manylinux_2_28_x86_64.whl"


@pytest.mark.parametrize(
    "back_end", ["scikit-build-core", pytest.param("meson-python", marks=pytest.mark.exhaustive)]
)
def test_it_builds_with_its_version_from_the_tag(tmp_path, back_end):
    folder = tagged(tmp_path, BACK_ENDS[back_end])
    assert manyforge("init", folder).stderr == ""
    run(folder)
    assert list(files_in(folder / "wheelhouse")) == [wheel("cp311")]


@pytest.mark.exhaustive
def test_each_cell_of_a_worktree_gets_gits_version_and_files_whatever_the_builds_edit(tmp_path):
    folder = tmp_path / "linked"
    git(tagged(tmp_path / "clone", SETUPTOOLS), "worktree", "add", "--detach", folder)
    manyforge("init", folder)
    run(folder, "--python", "3.11,3.12", "--jobs", "1")
    assert sorted(files_in(folder / "wheelhouse")) == [wheel("cp311"), wheel("cp312")]
    assert member(folder / "wheelhouse" / wheel("cp312"), "known-only-to-git.txt") == b"data"
