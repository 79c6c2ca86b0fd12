import os
import subprocess
import sys
import tarfile

import pytest

from manyforge.errors import ForgeError, UsageError
from manyforge.source.snapshot import take_snapshot
from tests.helpers import REPOSITORY, commit_all, git, write_files
from tests.source.packing import names_in, snapshot_of, tar_of, unpacked

TRACKED = {"setup.py", "lib/core.cu", ".gitignore"}
LEFTOVERS = {
    "build/lib.linux-x86_64-cpython-39/lib/old.py": "",
    "lib/_core.cpython-39-x86_64-linux-gnu.so": "",
    "lib/__pycache__/x.cpython-39.pyc": "",
    "lib.egg-info/SOURCES.txt": "",
    "dist/lib-1.0.tar.gz": "",
    "my env/pyvenv.cfg": "",
    "my env/lib/site.py": "",
    "debug/CMakeCache.txt": "",
    "debug/libcore.so": "",
    "wheelhouse/lib-1.0-py3-none-any.whl": "",
    "last week/manifest.json": '{"format": 1, "jobs": []}',
    "last week/logs/wheel.txt": "",
}
LOOKALIKES = {
    "lib/build/__init__.py": "",
    "docs/build/howto.md": "",
    "vendor/libclosed.so": "",
    "web/manifest.json": "{}",
}


def test_edits_deletions_and_new_files_count_and_ignored_files_do_not(project, tmp_path):
    write_files(project, {"lib/core.cu": "edited\n", "new.h": "new\n", "table.gen": ""})
    (project / "setup.py").unlink()
    copy = unpacked(project, tmp_path)
    assert {path.name for path in copy.iterdir()} == {".git", ".gitignore", "lib", "new.h"}
    assert (copy / "lib/core.cu").read_text() == "edited\n"
    assert git(copy, "status", "--porcelain") == git(project, "status", "--porcelain")


def test_leftovers_stay_behind_although_git_does_not_ignore_them(project):
    write_files(project, LEFTOVERS | LOOKALIKES)
    assert names_in(project) == TRACKED | set(LOOKALIKES)


def test_a_folder_without_git_goes_less_its_leftovers(tmp_path):
    folder = write_files(tmp_path / "plain", {"setup.py": ""} | LEFTOVERS | LOOKALIKES)
    snapshot = snapshot_of(folder)
    assert set(snapshot.members) == {"setup.py", *LOOKALIKES}
    assert (snapshot.commit, snapshot.warnings, snapshot.epoch) == (None, (), 315_619_200)


def test_a_tracked_build_folder_is_source(project):
    commit_all(write_files(project, {"build/make.sh": ""}))
    write_files(project, {"build/new.sh": ""})
    assert names_in(project) == TRACKED | {"build/make.sh", "build/new.sh"}


def test_without_the_git_program_the_folder_goes_with_a_warning(project, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    snapshot = snapshot_of(project)
    assert set(snapshot.members) == TRACKED
    assert "git is not installed" in snapshot.warnings[0]


def test_a_git_pointer_to_nowhere_is_warned_of(tmp_path):
    folder = write_files(tmp_path / "copied", {".git": "gitdir: /gone\n", "setup.py": ""})
    snapshot = snapshot_of(folder)
    assert set(snapshot.members) == {"setup.py"}
    assert "git cannot read it" in snapshot.warnings[0]


def test_a_project_in_an_ignored_folder_is_taken_as_a_plain_folder(project):
    folder = write_files(project / "trial.gen", {"setup.py": ""})
    snapshot = snapshot_of(folder)
    assert (set(snapshot.members), snapshot.commit) == ({"setup.py"}, None)


def test_the_output_and_cache_folders_stay_behind_even_if_included(project, monkeypatch):
    monkeypatch.setenv("MANYFORGE_CACHE_DIR", str(project / "kept"))
    write_files(project, {"out/a.txt": "", "outer/b.txt": "", "kept/c.txt": ""})
    names = names_in(project, leave_out=[project / "out"], include=["out", "**/*.txt"])
    assert names == TRACKED | {"outer/b.txt"}


def test_a_project_that_is_its_own_output_folder_keeps_its_source(project):
    manifest = '{"format": 1, "jobs": []}'
    write_files(project, {"manifest.json": manifest, "logs/a.txt": "", "a-1-py3-none-any.whl": ""})
    assert names_in(project, leave_out=[project]) == TRACKED


def test_include_adds_ignored_files_and_the_copy_stays_clean(project, tmp_path):
    write_files(project, {".git/info/exclude": "made*\n"})
    write_files(project, {"lib/a.gen": "", "b.gen": "", "made [1]/deep/c.h": "c"})
    copy = unpacked(project, tmp_path, include=["lib/*.gen", "made [1]"])
    assert (copy / "lib/a.gen").exists() and not (copy / "b.gen").exists()
    assert (copy / "made [1]/deep/c.h").read_text() == "c"
    assert git(copy, "status", "--porcelain") == ""


def test_an_include_that_matches_nothing_is_warned_of(project):
    assert "'made/*.h'" in snapshot_of(project, include=["made/*.h"]).warnings[0]


@pytest.mark.parametrize("pattern", ["../other", "/usr/include", ""])
def test_an_include_outside_the_project_is_refused(tmp_path, pattern):
    with pytest.raises(UsageError, match=f"'{pattern}'"):
        snapshot_of(write_files(tmp_path / "plain", {"setup.py": ""}), include=[pattern])


def test_members_are_sorted_owned_by_root_and_have_plain_modes(project, tmp_path):
    write_files(project, {"run.sh": "", "private.txt": ""})
    (project / "run.sh").chmod(0o700)
    (project / "private.txt").chmod(0o600)
    os.mkfifo(project / "pipe")
    with tarfile.open(tar_of(project, tmp_path)) as archive:
        members = {member.name: member for member in archive}
    assert list(members) == sorted(members) and "pipe" not in members
    assert {(m.uid, m.gid, m.uname) for m in members.values()} == {(0, 0, "")}
    assert [members[name].mode for name in ("run.sh", "private.txt", "lib")] == [
        0o755,
        0o644,
        0o755,
    ]


def test_odd_file_names_arrive_as_they_are(project, tmp_path):
    names = ["a b", "né.h", 'q"uote', "new\nline", "-dash", "x" * 200 + "/" + "y" * 200]
    commit_all(write_files(project, dict.fromkeys(names, "text")))
    copy = unpacked(project, tmp_path)
    assert [(copy / name).read_text() for name in names] == ["text"] * len(names)
    assert git(copy, "status", "--porcelain") == ""


def test_source_date_epoch_wins_and_must_be_a_number(project, monkeypatch):
    usual = snapshot_of(project)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1600000000")
    chosen = snapshot_of(project)
    assert chosen.epoch == 1_600_000_000 and chosen.digest != usual.digest
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    with pytest.raises(UsageError, match="'yesterday'"):
        snapshot_of(project)


@pytest.mark.parametrize("content", [b"six\n", b"longer\n", b"", None])
def test_a_file_that_changes_after_the_digest_is_never_packed(tmp_path, content):
    folder = write_files(tmp_path / "plain", {"core.cu": "two\n"})
    with take_snapshot(folder) as snapshot:
        (folder / "core.cu").unlink()
        if content is not None:
            (folder / "core.cu").write_bytes(content)
        with pytest.raises(ForgeError, match=r"core\.cu' changed"):
            snapshot.pack(tmp_path / "out/source.tar")
    assert list((tmp_path / "out").iterdir()) == []


def test_links_inside_the_project_stay_links(project, tmp_path):
    (project / "near").symlink_to("lib/core.cu")
    (project / "later").symlink_to("made-by-the-build")
    (project / "lib/absolute").symlink_to(project / "setup.py")
    copy = unpacked(project, tmp_path)
    targets = [str((copy / name).readlink()) for name in ("near", "later", "lib/absolute")]
    assert targets == ["lib/core.cu", "made-by-the-build", "../setup.py"]


def test_a_project_reached_through_a_link_is_the_same(project, tmp_path):
    (tmp_path / "alias").symlink_to(project)
    assert snapshot_of(tmp_path / "alias").digest == snapshot_of(project).digest


def test_links_to_the_rest_of_the_repository_become_copies(project, tmp_path):
    inner = write_files(project / "python", {"setup.py": ""})
    (inner / "LICENSE").symlink_to("../setup.py")
    (inner / "core").symlink_to("../lib")
    (inner / "top").symlink_to("..")
    (inner / "private").symlink_to("../key.gen")
    commit_all(write_files(project, {"lib/junk.gen": "", "key.gen": ""}))
    copy = unpacked(inner, tmp_path)
    assert (copy / "LICENSE").read_text() == "# build\n"
    assert [path.name for path in (copy / "core").iterdir()] == ["core.cu"]
    assert (copy / "top").is_symlink() and (copy / "private").is_symlink()
    assert git(copy, "status", "--porcelain") == ""


def test_a_link_out_of_the_repository_is_followed_only_when_included(project, tmp_path):
    write_files(tmp_path / "sdk", {"api.h": "api"})
    (project / "sdk").symlink_to(tmp_path / "sdk")
    snapshot = snapshot_of(project)
    assert "sdk/api.h" not in snapshot.members
    assert "add 'sdk' to `include`" in snapshot.warnings[0]
    for pattern in ("sdk", "sdk/*.h"):
        snapshot = snapshot_of(project, include=[pattern])
        assert (set(snapshot.members), snapshot.warnings) == (TRACKED | {"sdk/api.h"}, ())


def test_a_tracked_folder_replaced_by_a_link_has_nothing_packed_beneath_it(project):
    (project / "lib").rename(project / "moved")
    (project / "lib").symlink_to("moved")
    assert names_in(project) == {"setup.py", ".gitignore", "lib", "moved/core.cu"}


def test_a_compiled_file_that_no_source_could_give_is_kept(tmp_path):
    files = {"demo/__init__.py": "", "demo/kernels/gemm.o": "", "demo/plugin.so": ""}
    snapshot = snapshot_of(write_files(tmp_path / "plain", files))
    assert (set(snapshot.members), snapshot.warnings) == (set(files), ())


def test_what_stays_behind_in_doubt_is_named_until_it_is_included(project):
    doubtful = ["lib/core.cu.o", "lib/ops.so", "lib/template/pyvenv.cfg"]
    write_files(project, dict.fromkeys([*doubtful, "lib/__init__.py", "lib/vendor.o"], ""))
    snapshot = snapshot_of(project)
    assert set(snapshot.members) == TRACKED | {"lib/__init__.py", "lib/vendor.o"}
    (warning,) = snapshot.warnings
    assert "lib/core.cu.o, lib/ops.so, lib/template/; name in `include`" in warning
    snapshot = snapshot_of(project, include=doubtful)
    assert (set(doubtful) - set(snapshot.members), snapshot.warnings) == (set(), ())


def test_a_pointer_of_git_lfs_is_named(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'1' * 64}\nsize 12345\n"
    write_files(project, {"lib/table.bin": pointer, "about.md": f"Such as\n{pointer}"})
    assert snapshot_of(project).warnings == (
        "the checkout has Git LFS pointers for lib/table.bin: run `git lfs pull`",
    )


def test_logs_and_the_runs_own_output_are_no_source(project):
    write_files(project, {"build.log": "", "nohup.out": "", "lib/sample.log": ""})
    code = (
        "import sys, pathlib; from tests.source.packing import names_in;"
        "print(*names_in(pathlib.Path(sys.argv[1])))"
    )
    with (project / "lib/said").open("w") as output:
        subprocess.run([sys.executable, "-c", code, project], stdout=output, cwd=REPOSITORY)
    assert set((project / "lib/said").read_text().split()) == TRACKED | {"lib/sample.log"}


def test_a_log_that_grows_is_packed_as_it_was_and_a_source_is_not(tmp_path):
    folder = write_files(tmp_path / "plain", {"logs/run.txt": "one\n", "core.cu": "one\n"})
    with take_snapshot(folder) as snapshot:
        (folder / "logs/run.txt").write_text("one\ntwo\n")
        snapshot.pack(tmp_path / "source.tar")
        with tarfile.open(tmp_path / "source.tar") as archive:
            assert archive.extractfile("logs/run.txt").read() == b"one\n"
        (folder / "core.cu").write_text("one\ntwo\n")
        with pytest.raises(ForgeError, match=r"core\.cu' changed"):
            snapshot.pack(tmp_path / "source.tar")


def test_what_git_ignores_inside_a_package_is_noted_for_the_checks(project):
    files = ["lib/__init__.py", "lib/a.gen", "lib/b.gen/__init__.py", "top.gen", "lib/c.gen"]
    write_files(project, dict.fromkeys(files, ""))
    snapshot = snapshot_of(project, include=["lib/c.gen"])
    assert snapshot.ignored == ("lib/a.gen", "lib/b.gen/__init__.py")
