import re

import pytest

from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.source.checkout import source_tree
from tests.helpers import commit_all, git, write_files
from tests.source.packing import clone, everything_in, snapshot_of

pytestmark = pytest.mark.slow


def test_without_a_ref_the_project_itself_is_built(tmp_path):
    with source_tree(tmp_path, None) as tree:
        assert tree == tmp_path


@pytest.mark.parametrize("ref", ["v1.2", "HEAD~1", "release/1", "origin/release/1", "commit"])
def test_a_ref_is_checked_out_in_private(project, tmp_path, ref):
    git(project, "branch", "release/1", "v1.2")
    commit = git(project, "rev-parse", "release/1")
    checkout = write_files(clone(project, tmp_path / "checkout"), {"lib/core.cu": "edited\n"})
    before = everything_in(checkout)
    with source_tree(checkout, commit[:10] if ref == "commit" else ref) as tree:
        assert (tree / "lib/core.cu").read_text() == "one\n"
        assert snapshot_of(tree).commit == commit
    assert not tree.exists()
    assert everything_in(checkout) == before


@pytest.mark.parametrize("options", [(), ("--depth=1",)])
def test_a_ref_gives_the_digest_of_a_clean_checkout(project, tmp_path, options):
    checkout = clone(project, tmp_path / "checkout", *options)
    with source_tree(checkout / "lib", "main") as tree:
        assert snapshot_of(tree).digest == snapshot_of(checkout / "lib").digest


def test_a_partial_clone_gets_the_files_that_it_lacks_in_private(project, tmp_path):
    git(project, "config", "uploadpack.allowFilter", "true")
    checkout = clone(project, tmp_path / "checkout", "--filter=blob:none")
    before = everything_in(checkout)
    with source_tree(checkout, "v1.2") as tree:
        assert (tree / "lib/core.cu").read_text() == "one\n"
    assert everything_in(checkout) == before


def test_included_files_come_from_the_checkout_but_its_tracked_files_do_not(project):
    commit_all(write_files(project, {"lib/newer.cu": "", "lib/table.gen": ""}))
    with source_tree(project, "v1.2") as tree:
        members = snapshot_of(tree, include=["lib"], include_from=project).members
    assert {name for name in members if "/" in name} == {"lib/core.cu", "lib/table.gen"}


def test_an_unknown_ref_is_a_usage_error(project):
    for ref in ("v9", "--all", "main..v1.2", "^main", "HEAD:setup.py", "0" * 40, "a b"):
        message = re.escape(f"'{ref}' is not a branch")
        with pytest.raises(UsageError, match=message), source_tree(project, ref):
            pass


def test_a_ref_older_than_the_project_is_a_usage_error(project):
    commit_all(write_files(project, {"python/setup.py": ""}))
    message = "'python' does not exist at 'v1"
    with pytest.raises(UsageError, match=message), source_tree(project / "python", "v1.2"):
        pass


def test_a_ref_needs_a_repository_and_git(tmp_path, monkeypatch):
    folder = write_files(tmp_path / "plain", {"setup.py": ""})
    with pytest.raises(UsageError, match="not in a git repository"), source_tree(folder, "main"):
        pass
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(UnfitEnvironment, match="not installed"), source_tree(folder, "main"):
        pass
