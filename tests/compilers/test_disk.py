"""The shortcuts that make a hit quick give the answers of the long way."""

import os
from itertools import product
from pathlib import Path

from manyforge.compilers.cache import digests
from manyforge.compilers.cache.disk import Disk


def test_folders_are_resolved_as_the_system_resolves_them(tmp_path, monkeypatch):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "deep").symlink_to("a/b")
    (tmp_path / "a/b/deep").symlink_to(tmp_path)
    (tmp_path / "a/a").symlink_to("../deep/..")
    for folder in (".", "a/b"):
        (tmp_path / folder / "x.h").touch()
    monkeypatch.setattr(digests, "_SETTLED_NANOSECONDS", -1)
    monkeypatch.chdir(tmp_path)
    disk = Disk("/nowhere")
    for top, *parts in product((".", "deep", str(tmp_path)), *[("a", "b", "deep", "..", ".")] * 4):
        folder = "/".join([top, *parts])
        assert disk.real(f"{folder}/x.h") == os.path.realpath(folder) + "/x.h"
        assert bool(disk.look_up(["x.h"], [folder])[0]) == Path(folder, "x.h").is_file()
        assert disk.stamp(f"{folder}/x.h") == digests.stamp_of(f"{folder}/x.h")


def test_only_files_are_found_also_through_links(tmp_path):
    (tmp_path / "file.h").touch()
    (tmp_path / "folder.h").mkdir()
    for link, target in {"link.h": "file.h", "broken.h": "none.h", "loop.h": "loop.h"}.items():
        (tmp_path / link).symlink_to(target)
    found, _ = Disk("/nowhere").look_up(
        sorted(path.name for path in tmp_path.iterdir()), [str(tmp_path)]
    )
    assert [name for name, _ in found] == ["file.h", "link.h"]


def test_a_file_that_has_only_just_changed_has_no_stamp(tmp_path, monkeypatch):
    (path := tmp_path / "a.h").touch()
    monkeypatch.setattr("time.time_ns", lambda: path.stat().st_ctime_ns + 10**9)
    assert digests.stamp_of(str(path)) is None
