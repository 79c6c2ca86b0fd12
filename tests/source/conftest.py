import os

import pytest

from tests.helpers import commit_all, git, write_files


@pytest.fixture(autouse=True)
def plain_git(monkeypatch, tmp_path):
    """The developer's own git settings and ignore files stay out of these tests."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "no-settings"))
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("MANYFORGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)


@pytest.fixture
def project(tmp_path):
    """A repository one commit past the tag v1.2, in a folder with an awkward name."""
    folder = tmp_path / "mon projet é"
    files = {"setup.py": "# build\n", "lib/core.cu": "one\n", ".gitignore": "*.gen\n"}
    commit_all(write_files(folder, files))
    git(folder, "tag", "--annotate", "--message", "Release", "v1.2")
    return commit_all(write_files(folder, {"lib/core.cu": "two\n"}))
