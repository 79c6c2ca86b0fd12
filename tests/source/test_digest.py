import os

import pytest

from tests.helpers import git, write_files
from tests.source.packing import clone, snapshot_of, tar_of

pytestmark = pytest.mark.slow


def edit_keeping_size_and_time(project):
    path = project / "lib/core.cu"
    before = path.stat()
    path.write_text("six\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "content alone": edit_keeping_size_and_time,
    "mode": lambda project: (project / "setup.py").chmod(0o755),
    "new file": lambda project: (project / "empty").touch(),
    "new tag": lambda project: git(project, "tag", "v1.3"),
    "new commit": lambda project: git(project, "commit", "--allow-empty", "--message", "Nothing"),
    "untracking": lambda project: git(project, "rm", "--cached", "setup.py"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_could_alter_a_wheel_alters_the_digest(project, change):
    before = snapshot_of(project).digest
    CHANGES[change](project)
    assert snapshot_of(project).digest != before


def test_times_branches_ignored_files_and_unrelated_tags_do_not(project):
    before = snapshot_of(project).digest
    os.utime(project / "setup.py", (1, 1))
    write_files(project, {"table.gen": ""})
    git(project, "switch", "--create", "other")
    git(project, "tag", "v9", git(project, "commit-tree", "-m", "Elsewhere", "HEAD^{tree}"))
    assert snapshot_of(project).digest == before


def test_clones_and_worktrees_of_one_commit_give_the_same_bytes(project, tmp_path):
    git(project, "worktree", "add", "--detach", tmp_path / "linked")
    other = clone(project, tmp_path / "other")
    git(other, "config", "core.compression", "9")
    git(other, "tag", "a-file", "HEAD:setup.py")
    git(other, "gc", "--aggressive", "--quiet")
    trees = [project, other, tmp_path / "linked"]
    assert len({snapshot_of(tree).digest for tree in trees}) == 1
    assert len({tar_of(tree, tmp_path).read_bytes() for tree in trees}) == 1
