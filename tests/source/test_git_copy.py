"""The `.git` that the build gets."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import commit_all, git, write_files
from tests.source.packing import clone, everything_in, snapshot_of, tar_of, unpacked

pytestmark = pytest.mark.slow

QUESTIONS = (
    ("diff-index", "HEAD"),  # first, as the others refresh the index
    ("describe", "--tags", "--dirty", "--long"),
    ("rev-parse", "HEAD"),
    ("rev-list", "--count", "HEAD"),
    ("log", "--format=%H %ct %s"),
    ("show", "--no-patch", "--format=%ci"),
    ("ls-files",),
    ("status", "--porcelain"),
    ("diff",),
)
FROM_GIT = '[project]\nname = "lib"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'


def answers(folder):
    return [git(folder, *question) for question in QUESTIONS]


def test_git_answers_as_in_the_checkout(project, tmp_path):
    assert answers(unpacked(project, tmp_path)) == answers(project)
    write_files(project, {"lib/core.cu": "six\n"})
    assert answers(unpacked(project, tmp_path)) == answers(project)


def test_the_date_of_a_rename_and_of_a_merge_can_be_shown(project, tmp_path):
    git(project, "switch", "--create", "side")
    (project / "lib/core.cu").unlink()
    commit_all(write_files(project, {"src/core.cu": "two\nmore\n"}))
    assert answers(unpacked(project, tmp_path)) == answers(project)
    git(project, "switch", "main")
    commit_all(write_files(project, {"setup.py": "# other\n"}))
    git(project, "merge", "--no-edit", "side")
    assert answers(unpacked(project, tmp_path)) == answers(project)


def test_a_staged_new_file_is_tracked(project, tmp_path):
    git(write_files(project, {"data.txt": "new"}), "add", "data.txt")
    copy = unpacked(project, tmp_path)
    assert "data.txt" in git(copy, "ls-files")
    assert git(copy, "describe", "--dirty").endswith("-dirty")


def test_an_edit_by_the_build_shows(project, tmp_path):
    copy = write_files(unpacked(project, tmp_path), {"lib/core.cu": "six\n"})
    assert git(copy, "status", "--porcelain") == "M lib/core.cu"


@pytest.mark.parametrize("option", ["--config=core.autocrlf=true", "--sparse"])
def test_a_clean_checkout_that_differs_from_its_commit_stays_clean(project, tmp_path, option):
    copy = unpacked(clone(project, tmp_path / "other", option), tmp_path)
    assert git(copy, "status", "--porcelain") == ""


def test_modes_come_from_git_where_the_file_system_has_none(project):
    before = snapshot_of(project).digest
    git(project, "config", "core.filemode", "false")
    (project / "setup.py").chmod(0o777)
    assert snapshot_of(project).digest == before


def test_a_repository_with_sha256_names_works(tmp_path):
    folder = write_files(tmp_path / "modern", {"setup.py": "# build\n"})
    git(folder, "init", "--object-format=sha256")
    git(commit_all(folder), "tag", "v1")
    assert answers(unpacked(folder, tmp_path)) == answers(folder)


def test_credentials_hooks_and_old_files_stay_behind(project, tmp_path):
    commit_all(write_files(project, {"weights.bin": os.urandom(300_000)}))
    (project / "weights.bin").unlink()
    commit_all(project)
    git(project, "remote", "add", "origin", "https://me:made-up-token@example.invalid/lib")
    git(project, "config", "http.extraheader", "Authorization: made-up-token")
    write_files(project, {".git/hooks/post-checkout": "made-up-token"})
    packed = tar_of(project, tmp_path).read_bytes()
    assert b"made-up-token" not in packed and len(packed) < 50_000


def test_the_checkout_is_only_read(project, tmp_path):
    os.utime(project / "setup.py", (1, 1))  # git would like to note this in its index
    before = everything_in(project)
    tar_of(project, tmp_path)
    assert everything_in(project) == before


def test_another_users_repository_is_read_without_running_its_filters(
    project, tmp_path, monkeypatch
):
    commit_all(write_files(project, {".gitattributes": "*.py filter=note\n"}))
    git(project, "config", "filter.note.clean", f"touch {tmp_path}/ran; cat")
    git(project, "config", "filter.note.required", "true")
    os.utime(project / "setup.py", (1, 1))
    commit = git(project, "rev-parse", "HEAD")
    before = everything_in(project)
    with monkeypatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "users-settings"))
        patch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
        with pytest.raises(subprocess.CalledProcessError):
            git(project, "status")
        copy = unpacked(project, tmp_path)
    assert git(copy, "rev-parse", "HEAD") == commit
    assert not (tmp_path / "ran").exists()
    assert everything_in(project) == before and not (tmp_path / "users-settings").exists()


def test_the_variables_of_a_git_hook_do_not_mislead(project, tmp_path, monkeypatch):
    before = snapshot_of(project).digest
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "index"))
    assert snapshot_of(project).digest == before


def test_a_folder_of_a_repository_goes_alone_and_keeps_commit_and_tags(project, tmp_path):
    copy = unpacked(project / "lib", tmp_path)
    assert sorted(path.name for path in copy.iterdir()) == [".git", "core.cu"]
    assert answers(copy) == answers(project / "lib")


def test_an_untracked_folder_gets_the_commits_time_and_version(project, tmp_path):
    folder = write_files(project / "examples/new", {"setup.py": ""})
    assert snapshot_of(folder).epoch == snapshot_of(project).epoch
    assert git(unpacked(folder, tmp_path), "describe", "--dirty") == git(project, "describe")


def test_a_repository_with_no_commit_works(tmp_path):
    folder = write_files(tmp_path / "fresh", {"lib/setup.py": "", "lib/new.h": ""})
    git(folder, "init")
    git(folder, "add", "lib/setup.py")
    assert snapshot_of(folder / "lib").commit is None
    copy = unpacked(folder / "lib", tmp_path)
    assert git(copy, "status", "--porcelain") == "A  setup.py\n?? new.h"


def test_a_version_from_git_with_no_tag_in_reach_is_warned_of(project, tmp_path):
    commit_all(write_files(project, {"pyproject.toml": FROM_GIT}))
    assert snapshot_of(project).warnings == ()
    (shallow,) = snapshot_of(clone(project, tmp_path / "shallow", "--depth=1")).warnings
    assert "'pyproject.toml' takes the version from git" in shallow and "--unshallow" in shallow
    (tagless,) = snapshot_of(clone(project, tmp_path / "tagless", "--no-tags")).warnings
    assert "git fetch --tags" in tagless
    shutil.rmtree(project / ".git")
    assert "no git history" in snapshot_of(project).warnings[0]


def test_a_shallow_clone_at_the_tag_is_accepted(project, tmp_path):
    git(commit_all(write_files(project, {"pyproject.toml": FROM_GIT})), "tag", "v1.3")
    shallow = clone(project, tmp_path / "shallow", "--depth=1")
    assert snapshot_of(shallow).warnings == ()
    assert answers(unpacked(shallow, tmp_path)) == answers(shallow)


def test_a_fixed_version_needs_no_tag(tmp_path):
    fixed = FROM_GIT.replace('dynamic = ["version"]', 'version = "1.0"')
    files = {"pyproject.toml": fixed, "third_party/x/pyproject.toml": FROM_GIT}
    assert snapshot_of(commit_all(write_files(tmp_path / "fixed", files))).warnings == ()


def test_a_version_tool_that_looks_above_the_project_is_warned_of(project):
    commit_all(write_files(project, {"lib/pyproject.toml": FROM_GIT + 'root = ".."\n'}))
    assert "search_parent_directories" in snapshot_of(project / "lib").warnings[0]


@pytest.fixture(scope="module")
def version_tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    uv = Path(sys.executable).with_name("uv")
    command = [uv, "pip", "install", "--python", sys.executable, "--target", folder]
    subprocess.run([*command, "setuptools", "setuptools-scm", "versioneer"], check=True)
    return folder


@pytest.mark.parametrize("place", [".", "python"])
def test_setuptools_scm_and_versioneer_find_the_version_and_the_files(
    project, tmp_path, version_tools, place
):
    versioneer = '[tool.versioneer]\nVCS = "git"\nstyle = "pep440"\ntag_prefix = "v"\n'
    versioneer += 'versionfile_source = "_version.py"\n'
    files = {"pyproject.toml": FROM_GIT + versioneer, "setup.py": "", "data/table.txt": ""}
    write_files(project / place, files)
    short = git(commit_all(project), "rev-parse", "--short=7", "HEAD")
    copy = unpacked(project / place, tmp_path)

    def python(*arguments):
        env = {**os.environ, "PYTHONPATH": str(version_tools)}
        return subprocess.check_output([sys.executable, *arguments], cwd=copy, env=env, text=True)

    assert python("-m", "setuptools_scm").startswith(f"1.3.dev2+g{short}")
    assert "data/table.txt" in python("-m", "setuptools_scm", "ls")
    assert python("-c", "import versioneer as v; print(v.get_version())") == f"1.2+2.g{short}\n"
