"""Pruning the cache, and filling it from an archive that cannot be trusted."""

import io
import os
import tarfile
import time
from pathlib import Path

import pytest

from manyforge.compilers.cache import store
from manyforge.compilers.cache.digests import digest_bytes
from manyforge.compilers.cache.inputs import Inputs
from manyforge.compilers.cache.memos import MEMOS_FOLDER
from manyforge.compilers.cache.prune import prune, usage
from manyforge.compilers.cache.transfer import import_entries

DAY = 24 * 60 * 60


def add_entry(cache, *, days_old=0, text_key=""):
    content = bytes(10_000)
    inputs = Inputs({"a.c": "digest"}, [], {}, [], [], [], "", [], {})
    entry = store.ObjectEntry(
        f"{days_old:064x}", "", "3.11", digest_bytes(content), "", "", inputs, text_key=text_key
    )
    store.write_entry(str(cache), entry, content)
    path = Path(store.entry_path(str(cache), entry.name))
    os.utime(path, (time.time() - days_old * DAY,) * 2)
    return entry.name, path


@pytest.mark.parametrize(
    ("limits", "kept"),
    [({}, 3), ({"older_than": 7 * DAY}, 2), ({"max_size": 15_000}, 1), ({"everything": True}, 0)],
)
def test_pruning_keeps_the_entries_used_last(tmp_path, limits, kept):
    paths = [add_entry(tmp_path, days_old=days)[1] for days in (0, 5, 30)]
    limits = {"older_than": None, "max_size": None, "everything": False, **limits}
    assert prune(tmp_path, **limits) == 3 - kept
    assert [path for path in paths if path.exists()] == paths[:kept]
    assert usage(tmp_path) == (kept, sum(path.stat().st_size for path in paths[:kept]))


def test_pruning_removes_the_memos_that_are_out_of_use(tmp_path):
    (folder := tmp_path / MEMOS_FOLDER).mkdir()
    for name, days_old in (("new", 0), ("old", 2)):
        (folder / name).touch()
        os.utime(folder / name, (time.time() - days_old * DAY,) * 2)
    prune(tmp_path, older_than=None, max_size=None, everything=False)
    assert list(folder.iterdir()) == [folder / "new"]


def test_only_sound_entries_are_imported(tmp_path):
    (good, good_path), (cut, cut_path), (linked, _) = (
        add_entry(tmp_path / "far", days_old=days) for days in range(3)
    )
    members = {
        "../outside": good_path.read_bytes(),
        f"{'f' * 64}/{'f' * 32}": good_path.read_bytes(),
        cut: cut_path.read_bytes()[:-1],
        good: good_path.read_bytes(),
    }
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        link = tarfile.TarInfo(linked)
        link.type, link.linkname = tarfile.SYMTYPE, "../../outside"
        archive.addfile(link)
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    (tmp_path / "junk.tar").write_text("not an archive")
    near = tmp_path / "near"
    for name in ("junk.tar", "in.tar"):
        import_entries(str(near / "cache"), tmp_path / name)
    files = [path for path in near.rglob("*") if not path.is_dir()]
    assert files == [near / "cache/entries" / good]


def test_an_entry_takes_its_second_name_with_it(tmp_path):
    text_key = f"{'a' * 64}/{'b' * 32}"
    name, _ = add_entry(tmp_path, text_key=text_key)
    prune(tmp_path, older_than=DAY, max_size=None, everything=False)
    assert store.named_by_text(str(tmp_path), text_key) == name
    prune(tmp_path, older_than=None, max_size=0, everything=False)
    assert not list((tmp_path / store.TEXTS_FOLDER).iterdir())


def test_a_second_name_that_leads_out_of_the_cache_is_damage(tmp_path):
    name, _ = add_entry(tmp_path / "cache", text_key="../../outside")
    with pytest.raises(store.Damaged):
        store.read_entry(str(tmp_path / "cache"), name)
