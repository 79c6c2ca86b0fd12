import functools
import http.server
import shutil
import threading

import pytest

from manyforge.errors import UnfitEnvironment
from manyforge.source.checkout import source_tree
from tests.helpers import commit_all, git, write_files
from tests.source.packing import clone, everything_in, snapshot_of, tar_of, unpacked

pytestmark = pytest.mark.slow


@pytest.fixture
def parent(project, tmp_path):
    """The project with `lib/dep`, which has the submodule `inner`. Their URLs are relative."""
    commit_all(write_files(tmp_path / "inner", {"inner.h": "inner\n"}))
    dep = commit_all(write_files(tmp_path / "dep", {"dep.h": "first\n"}))
    git(dep, "submodule", "add", "../inner")
    git(commit_all(dep), "tag", "v3.0")
    git(project, "submodule", "add", "--name", "the.dep", "../dep", "lib/dep")
    git(project, "submodule", "update", "--init", "--recursive")
    return commit_all(project)


@pytest.fixture
def hollow(parent, tmp_path):
    git(tmp_path, "clone", parent, tmp_path / "hollow")
    return tmp_path / "hollow"


def test_a_setup_script_can_update_submodules_offline(parent, tmp_path):
    copy = unpacked(parent, tmp_path)
    expected = git(parent, "submodule", "status", "--recursive").splitlines()
    for folder in (parent, tmp_path / "dep", tmp_path / "inner"):
        shutil.rmtree(folder)
    git(copy, "submodule", "sync", "--recursive")
    git(copy, "submodule", "update", "--init", "--recursive")
    found = git(copy, "submodule", "status", "--recursive").splitlines()
    assert [line.split()[:2] for line in found] == [line.split()[:2] for line in expected]
    assert (copy / "lib/dep/inner/inner.h").read_text() == "inner\n"
    assert git(copy / "lib/dep", "describe", "--tags") == "v3.0"
    assert git(copy, "status", "--porcelain") == ""


def test_an_update_undoes_neither_edits_nor_a_moved_submodule(parent, tmp_path):
    commit_all(write_files(parent / "lib/dep", {"dep.h": "moved\n"}))
    write_files(parent / "lib/dep", {"inner/inner.h": "edited\n"})
    copy = unpacked(parent, tmp_path)
    git(copy, "submodule", "update", "--init", "--recursive", "--force")
    assert (copy / "lib/dep/dep.h").read_text() == "moved\n"
    assert (copy / "lib/dep/inner/inner.h").read_text() == "edited\n"
    assert git(copy, "describe", "--dirty").endswith("-dirty")


def test_unfetched_submodules_arrive_as_if_fetched_and_the_clone_is_left(parent, hollow, tmp_path):
    before = everything_in(hollow)
    assert snapshot_of(hollow).digest == snapshot_of(parent).digest
    assert tar_of(hollow, tmp_path).read_bytes() == tar_of(parent, tmp_path).read_bytes()
    assert everything_in(hollow) == before


def test_the_checkouts_own_store_serves_when_the_server_is_gone(parent, tmp_path):
    before = snapshot_of(parent).digest
    git(parent, "worktree", "add", "--detach", tmp_path / "linked")
    git(parent, "submodule", "deinit", "--all")
    shutil.rmtree(tmp_path / "dep")
    shutil.rmtree(tmp_path / "inner")
    assert snapshot_of(parent).digest == before
    assert snapshot_of(tmp_path / "linked").digest == before


def test_a_submodule_that_cannot_be_fetched_is_named_without_its_password(hollow):
    git(hollow, "config", "submodule.the.dep.url", "nothing://me:made-up-token@localhost/dep")
    with pytest.raises(UnfitEnvironment, match="submodule 'lib/dep'") as raised:
        snapshot_of(hollow)
    assert "made-up-token" not in raised.value.cause
    assert "submodule.the.dep.update" in raised.value.next_step


@pytest.mark.parametrize("ref", [None, "main"])
@pytest.mark.parametrize("where", [".git/config", ".gitmodules"])
def test_a_submodule_that_git_must_not_update_stays_empty(hollow, tmp_path, where, ref):
    shutil.rmtree(tmp_path / "dep")
    git(hollow, "config", "--file", where, "submodule.the.dep.update", "none")
    git(hollow, "commit", "--all", "--allow-empty", "--message", "Do without")
    with source_tree(hollow, ref) as tree:
        copy = unpacked(tree, tmp_path)
    git(copy, "submodule", "update", "--init", "--recursive")
    assert list((copy / "lib/dep").iterdir()) == []


@pytest.mark.parametrize("ref", [None, "main"])
@pytest.mark.parametrize("how", ["url", "insteadOf"])
def test_the_checkout_can_point_a_submodule_at_a_local_copy(hollow, tmp_path, how, ref):
    mirror = tmp_path / "a mirror.git"
    git(tmp_path, "clone", "--bare", tmp_path / "dep", mirror)
    shutil.rmtree(tmp_path / "dep")
    if how == "url":
        git(hollow, "config", "submodule.the.dep.url", mirror)
    else:
        git(hollow, "config", f"url.{mirror}.insteadOf", tmp_path / "dep")
    with source_tree(hollow, ref) as tree:
        assert {"lib/dep/dep.h", "lib/dep/inner/inner.h"} <= set(snapshot_of(tree).members)


def test_a_download_is_kept_so_that_the_next_run_needs_no_server(parent, hollow, tmp_path):
    for name in ("dep", "inner"):
        git(tmp_path, "clone", "--bare", name, f"served/{name}")
        git(tmp_path / "served" / name, "update-server-info")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:made-up-token@127.0.0.1:{server.server_port}/project"
        git(hollow, "remote", "set-url", "origin", url)
        git(hollow, "config", "http.proxy", "")
        first = snapshot_of(hollow).digest
        server.shutdown()
    assert first == snapshot_of(hollow).digest == snapshot_of(parent).digest
    kept = everything_in(tmp_path / "cache").values()
    assert kept and not any(b"made-up-token" in content for content, _ in kept)


def test_a_ref_gets_the_submodule_of_its_time(parent, tmp_path):
    git(parent, "tag", "v2.0")
    commit_all(write_files(parent / "lib/dep", {"dep.h": "second\n"}))
    commit_all(parent)
    shutil.rmtree(tmp_path / "dep")
    before = everything_in(parent)
    with source_tree(parent, "v2.0") as tree:
        assert (tree / "lib/dep/dep.h").read_text() == "first\n"
        assert git(unpacked(tree, tmp_path), "describe", "--tags", "--dirty") == "v2.0"
    assert everything_in(parent) == before


def test_a_submodule_builds_as_a_clone_of_it_does(parent, tmp_path):
    other = clone(tmp_path / "dep", tmp_path / "other", "--recurse-submodules")
    assert tar_of(parent / "lib/dep", tmp_path).read_bytes() == tar_of(other, tmp_path).read_bytes()


def test_a_folder_of_a_repository_keeps_its_submodules(hollow, tmp_path):
    copy = unpacked(hollow / "lib", tmp_path)
    git(copy, "submodule", "update", "--init")
    assert git(copy, "submodule", "status").split()[1:] == ["dep", "(v3.0)"]
    assert git(copy, "status", "--porcelain") == ""


def test_a_repository_cloned_into_the_project_goes_with_it(project, tmp_path):
    commit_all(write_files(project / "extra", {"a.h": "", ".gitignore": "b.h", "b.h": ""}))
    assert {name for name in snapshot_of(project).members if name.endswith(".h")} == {"extra/a.h"}


def test_a_link_into_a_submodule_beside_the_project_becomes_a_copy(parent, hollow):
    for checkout in (parent, hollow):
        write_files(checkout / "python", {"setup.py": ""})
        (checkout / "python/dep").symlink_to("../lib/dep")
    assert {"dep/dep.h", "dep/inner/inner.h"} <= set(snapshot_of(parent / "python").members)
    assert "the link 'dep' points out" in snapshot_of(hollow / "python").warnings[0]


@pytest.mark.docker
def test_git_works_on_the_copy_in_a_build_container(parent, tmp_path, engine, usual_image):
    script = """
        git diff-index --quiet HEAD && git submodule --quiet update --init --recursive &&
        git status --porcelain > "$0" && git describe --dirty >> "$0"
    """
    with engine.sandbox(usual_image, name="source", building=True) as sandbox:
        sandbox.unpack(tar_of(parent, tmp_path), sandbox.project)
        seen = sandbox.work / "seen"
        command = ["bash", "-c", f"cd {sandbox.project}; {script.strip()}", str(seen)]
        assert sandbox.run(command, log=print) == 0
        assert sandbox.read(seen).decode() == git(parent, "describe") + "\n"
