"""Projects of many shapes, built as their users would."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import REPOSITORY, commit_all, git, write_files
from tests.run.projects import (
    CMAKE_CUDA,
    MODULE_C,
    NATIVE,
    PURE,
    files_in,
    jobs_of,
    log_of,
    member,
    project,
    run,
    statuses,
)

pytestmark = [pytest.mark.docker, pytest.mark.usefixtures("usual_image")]

WHEEL = "tiny-{}-cp311-cp311-manylinux_2_28_x86_64.whl"


def test_meson_builds_a_project_without_cuda_in_an_image_without_a_toolkit(tmp_path):
    files = {
        "pyproject.toml": """
            [build-system]
            requires = ["meson-python"]
            build-backend = "mesonpy"
            [project]
            name = "tiny"
            version = "1.0"
        """,
        "meson.build": """
            project('tiny', 'c')
            import('python').find_installation(pure: false).extension_module(
                'tiny', 'tiny.c', install: true)
        """,
        "tiny.c": MODULE_C,
        "headers/answer.h": "#define ANSWER 42\n",
    }
    folder = write_files(tmp_path / "my prójéct", files)
    (folder / "answer.h").symlink_to("headers/answer.h")
    (tmp_path / "link").symlink_to(folder)
    run(tmp_path, "link", "--python", "3.11")
    assert list(files_in(tmp_path / "wheelhouse")) == [WHEEL.format("1.0")]
    job = jobs_of(tmp_path)["wheel_cp311"]
    assert job["cuda"] == "cpu" and "cuda" not in job["provenance"]["tools"]


def test_a_ref_is_built_with_its_submodule_and_its_version_from_the_tag(tmp_path):
    library = commit_all(write_files(tmp_path / "library", {"answer.h": "#define ANSWER 7\n"}))
    files = {
        "pyproject.toml": """
            [build-system]
            requires = ["setuptools", "setuptools-scm"]
            [project]
            name = "tiny"
            dynamic = ["version"]
            [tool.setuptools_scm]
        """,
        "setup.py": """
            from setuptools import Extension, setup
            setup(packages=[], ext_modules=[Extension("tiny", ["tiny.c"], include_dirs=["vendor"])])
        """,
        "tiny.c": MODULE_C,
    }
    settings = """
        before-build = "echo '/* edited */' >> tiny.c"
        test = "python -c 'import tiny; assert tiny.answer() == 7'"
    """
    folder = project(tmp_path / "project", files, settings)
    git(folder, "submodule", "add", library, "vendor")
    git(commit_all(folder), "tag", "v2.3")
    (folder / "tiny.c").write_text("not C at all")
    commit_all(folder)
    run(folder, env={"TARGET_BRANCH": "v2.3"})
    assert list(files_in(folder / "wheelhouse")) == [WHEEL.format("2.3")]
    assert (folder / "tiny.c").read_text() == "not C at all"
    assert git(folder, "status", "--porcelain") == ""


@pytest.mark.exhaustive
def test_leftovers_of_the_host_are_not_packed(tmp_path):
    stale = "build/lib.linux-x86_64-cpython-311/old.py"
    files = NATIVE | {".gitignore": "build/\n", stale: ""}
    run(project(tmp_path, files, 'before-build = "rm manyforge.toml"'), "--no-validate")
    with zipfile.ZipFile(tmp_path / "wheelhouse" / WHEEL.format("1.0")) as wheel:
        assert "old.py" not in wheel.namelist()
    assert (tmp_path / "manyforge.toml").exists()

    ready_made = {
        "ready.zip": (tmp_path / "wheelhouse" / WHEEL.format("1.0")).read_bytes(),
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="copier"\nbackend-path=["."]',
        "copier.py": f"""
            import shutil
            def build_wheel(folder, *_, **__):
                shutil.copy("ready.zip", folder + "/{WHEEL.format("1.0")}")
                return "{WHEEL.format("1.0")}"
        """,
    }
    done = run(project(tmp_path / "copier", ready_made), "--no-validate")
    assert "no C, C++ or CUDA compiler ran" in done.stderr


def test_secrets_reach_the_build_and_nothing_else(tmp_path):
    settings = """
        pass-env = ["MY_TOKEN"]
        before-build = ["env", 'test "${#MY_TOKEN}" = 17', 'echo "$ODD" > plain/odd.txt']
        test = 'echo "Error: $MY_TOKEN https://me:made-up-password@example.invalid/"; false'
        env = { ODD = "$(touch x); `id` 'é'" }
    """
    env = {"MY_TOKEN": "made-up-token-123", "AWS_SECRET_ACCESS_KEY": "made-up-key-456"}
    done = run(project(tmp_path, PURE, settings), "--verbose", env=env, expect=1)
    wheelhouse = tmp_path / "wheelhouse"
    written = [wheelhouse / "manifest.json", wheelhouse / "report.md"]
    seen = "".join([done.stderr, log_of(tmp_path), *(path.read_text() for path in written)])
    assert "MY_TOKEN=" in seen and "AWS_SECRET_ACCESS_KEY" not in seen
    assert "made-up" not in seen
    (wheel,) = (wheelhouse / "rejected").iterdir()
    assert member(wheel, "odd.txt").decode() == "$(touch x); `id` 'é'\n"


@pytest.mark.exhaustive
def test_new_and_free_threaded_pythons_build_and_abi3_builds_once(tmp_path):
    limited = {
        "stable/setup.py": """
            from setuptools import Extension, setup
            limit = [("Py_LIMITED_API", "0x030B0000")]
            module = Extension("tiny", ["tiny.c"], py_limited_api=True, define_macros=limit)
            setup(name="stable", version="1.0", ext_modules=[module])
        """,
        "stable/tiny.c": MODULE_C,
        "stable/answer.h": NATIVE["answer.h"],
    }
    settings = """
        [stage.each]
        python = ["3.13", "3.14t"]
        [stage.stable]
        path = "stable"
        tag = "abi3"
        python = ["3.11", "3.14"]
    """
    run(project(tmp_path, NATIVE | limited, settings, cell='cuda = "cpu"\n'))
    tags = sorted("-".join(name.split("-")[2:4]) for name in files_in(tmp_path / "wheelhouse"))
    assert tags == ["cp311-abi3", "cp313-cp313", "cp314-cp314t"]
    assert [trial["python"] for trial in jobs_of(tmp_path)["stable"]["trials"]] == ["3.11", "3.14"]


def _installed(requirement, folder):
    """manyforge alone in a folder; its requirements come from the test environment."""
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*uv, "--no-deps", "--target", folder, requirement], check=True)
    assert (folder / "manyforge/dockerfiles").is_dir()
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("name", ["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def test_installed_from_a_wheel_or_a_git_url_it_builds_a_project_with_no_settings(tmp_path, name):
    product = tmp_path / "product"
    tracked = git(REPOSITORY, "ls-files", "--cached", "--others", "--exclude-standard")
    present = [name for name in tracked.split("\n") if (REPOSITORY / name).is_file()]
    commit_all(write_files(product, {name: (REPOSITORY / name).read_bytes() for name in present}))
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist"]
    subprocess.run([*build, product], check=True, stdout=subprocess.DEVNULL)
    (wheel,) = (tmp_path / "dist").glob("*.whl")

    requirement = {"wheel": wheel, "git": f"git+{product.as_uri()}"}[name]
    env = _installed(requirement, tmp_path / f"from-{name}")
    where = [sys.executable, "-c", "import manyforge; print(manyforge.__file__)"]
    folder = write_files(tmp_path / f"user-of-{name}", CMAKE_CUDA)
    used = subprocess.check_output(where, cwd=folder, env={**os.environ, **env}, text=True)
    assert f"from-{name}" in used
    run(folder, "--python", "3.12", env=env | {"MANYFORGE_CACHE_DIR": str(tmp_path / name)})
    assert statuses(folder) == {"wheel_cp312": "built"}
    job = jobs_of(folder)["wheel_cp312"]
    assert job["cuda"] == "12.8" and "9.0" in job["reports"][0]["gpu_archs"]


@pytest.mark.exhaustive
def test_the_local_engine_builds_the_same_wheel_inside_a_build_image(tmp_path, engine, usual_image):
    folder = project(tmp_path / "project", CMAKE_CUDA)
    assert "only inside a build image" in run(folder, "--engine", "local", expect=3).stderr
    run(folder, "--no-validate")
    bundle = tmp_path / "bundle.tar"
    parts = ["manyforge", "dockerfiles", "pyproject.toml", "README.md", "constraints.txt"]
    subprocess.run(
        ["tar", "cf", bundle, "-C", REPOSITORY, *parts, "-C", tmp_path, "project"], check=True
    )
    script = """
        mv /manyforge/work /tmp/ci; cd /tmp/ci; export UV_CACHE_DIR=/manyforge/cache/downloads/uv
        "$1" venv -q -p "$2" /manyforge/tool
        "$1" pip install -q -p /manyforge/tool --link-mode copy -c constraints.txt .
        cd project; /manyforge/tool/bin/manyforge run --engine local --output out
    """
    lines = []
    with engine.sandbox(usual_image, name="test-local", building=True) as box:
        box.unpack(bundle, box.work)
        command = ["bash", "-ec", script, "-", usual_image.uv, usual_image.pythons["3.12"]]
        assert box.run(command, log=lines.append) == 0, "\n".join(lines)
        inside = box.read(box.project.parent / "tmp/ci/project/out" / WHEEL.format("1.0"))
    assert inside == files_in(folder / "wheelhouse")[WHEEL.format("1.0")]
