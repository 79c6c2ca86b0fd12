import pytest

from tests.helpers import commit_all, git, write_files
from tests.source.packing import clone, snapshot_of, unpacked

FILES = {
    "build.sh": b"#!/bin/sh\ntrue\n",
    "data.bin": b"\0\r\n\n",
    "committed-so.txt": b"a\r\nb\r\n",
    "run.bat": b"echo\n",
    "exact.dat": b"a\r\n",
    ".gitattributes": b"*.bat text eol=crlf\n*.dat -text\n",
}


@pytest.fixture
def origin(tmp_path):
    folder = write_files(tmp_path / "origin", FILES)
    (folder / "link.sh").symlink_to("build.sh")
    return commit_all(folder)


@pytest.fixture
def windows(origin, tmp_path):
    settings = ("core.autocrlf=true", "core.symlinks=false", "core.filemode=false")
    folder = clone(origin, tmp_path / "windows", *(f"--config={setting}" for setting in settings))
    assert (folder / "build.sh").read_bytes() == b"#!/bin/sh\r\ntrue\r\n"
    return folder


def test_it_is_the_same_source_as_a_checkout_on_linux(origin, windows, tmp_path):
    assert snapshot_of(windows).digest == snapshot_of(clone(origin, tmp_path / "linux")).digest
    packed = unpacked(windows, tmp_path)
    assert str((packed / "link.sh").readlink()) == "build.sh"
    assert git(packed, "status", "--porcelain") == ""


def test_edited_and_new_files_get_the_line_ends_that_a_commit_would(windows, tmp_path):
    edits = {"build.sh": b"a\r\nb\n", "new.cu": b"c\r\n", "new.dat": b"d\r\n", "n.bin": b"\0\r\n"}
    packed = unpacked(write_files(windows, edits), tmp_path)
    found = {name: (packed / name).read_bytes() for name in edits}
    assert found == edits | {"build.sh": b"a\nb\n", "new.cu": b"c\n"}


def test_without_those_settings_line_ends_are_the_users_own(origin, tmp_path):
    packed = unpacked(write_files(origin, {"build.sh": b"a\r\n"}), tmp_path)
    assert (packed / "build.sh").read_bytes() == b"a\r\n"
