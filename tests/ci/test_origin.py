"""What a workflow installs, tried with the real pip and a stand-in that has manyforge's name."""

import subprocess
import sys

import pytest
import yaml

from manyforge import __version__
from manyforge.ci.gitlab import child_pipeline
from manyforge.ci.rendering import render
from manyforge.ci.workflows import workflow
from tests.ci.helpers import layered
from tests.helpers import commit_all, git, write_files
from tests.validation.conftest import index

__all__ = ["index"]
pytestmark = pytest.mark.slow

BACKEND = {
    "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="copier"\nbackend-path=["."]',
    "copier.py": """
        import glob, shutil
        def build_wheel(folder, *_, **__):
            (wheel,) = glob.glob("*.whl")
            shutil.copy(wheel, folder)
            return wheel
    """,
}


@pytest.fixture
def wheel(index):
    return index.add("manyforge", __version__, {"stand_in.py": ""}, headers=["Provides-Extra: s3"])


@pytest.fixture
def written_after(tmp_path_factory, monkeypatch):
    """Install it, and return the `INSTALL` that the workflows then get."""

    def install(requirement):
        folder = tmp_path_factory.mktemp("installed")
        pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-cache-dir"]
        subprocess.run([*pip, "--target", folder, requirement], check=True)
        monkeypatch.syspath_prepend(folder)
        github, gitlab = (yaml.safe_load(workflow(ci, folder)[1]) for ci in ("github", "gitlab"))
        child = yaml.safe_load(child_pipeline(layered(), runners=None, arguments=[]))
        places = (github["env"], gitlab[".wheels"]["variables"], child["variables"])
        (written,) = {variables["INSTALL"] for variables in places}
        return written

    return install


def test_a_wheels_url_is_handed_on_without_its_login(index, wheel, written_after):
    url = f"{index.url}manyforge/{wheel.name}"
    written = written_after(url.replace("://", "://me:made-up@"))
    assert written == f"manyforge[s3] @ {url}"
    assert written_after(written) == written


def test_a_git_url_is_handed_on_with_its_commit(index, wheel, written_after, monkeypatch):
    repository = commit_all(write_files(wheel.parent, BACKEND))
    url = f"{index.url}served.git"
    rewrite = {"COUNT": "1", "KEY_0": f"url.{repository.as_uri()}.insteadOf", "VALUE_0": url}
    for name, value in rewrite.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    written = written_after(f"git+{url}")
    assert written == f"manyforge[s3] @ git+{url}@{git(repository, 'rev-parse', 'HEAD')}"
    assert written_after(written) == written


def test_a_place_that_only_this_user_reaches_leaves_it_to_the_user(index, wheel, written_after):
    assert written_after(wheel) == ""
    assert written_after(f"{index.url}manyforge/{wheel.name}?token=made-up") == ""


def test_a_workflow_that_was_not_told_installs_nothing_and_says_so(index, wheel):
    script = render("install.sh").replace("python", sys.executable)
    env = {"INSTALL": "", "PIP_INDEX_URL": index.url, "PIP_DRY_RUN": "1"}
    done = subprocess.run(["/bin/bash", "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Check INSTALL" in done.stderr
