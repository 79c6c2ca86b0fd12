"""What is never published, and that a refusal leaves the destination as it was."""

import os

import pytest

from manyforge.errors import ForgeError, UsageError
from tests.publish.helpers import Recorder, cell, plain, wheel

FAILED = plain(id="broken")


def test_other_bytes_under_a_published_name_are_refused_before_any_upload(place, house):
    original = house(cell(filler=b"a"))
    place.publish(original)
    before = place.everything()
    with pytest.raises(ForgeError, match=r"(?s)other bytes.*pt25cu124/demo/demo-1\.0\+pt25cu124"):
        place.publish(house(cell("2.8.0", "12.8"), cell(filler=b"b")))
    again = place.publish(original)
    assert (len(again.uploaded), len(again.present)) == (0, 1)
    assert place.everything() == before


def test_another_spelling_of_a_published_name_is_the_same_name(folder, house):
    folder.publish(house(plain(wheel("My_Pkg", "1.0"))))
    with pytest.raises(ForgeError, match="other bytes"):
        folder.publish(house(plain(wheel("my_pkg", "1.0.0"))))


def test_a_name_taken_after_the_comparison_keeps_the_first_bytes(place, house):
    class Overtaken(Recorder):
        def begin(self, step, files, size):
            if step == "uploading":
                place.publish(house(cell(filler=b"first", headers="Summary: first\n")))

    with pytest.raises(ForgeError, match="other bytes a moment ago"):
        place.publish(house(cell(filler=b"second")), Overtaken())
    [key] = place.listed("pt25cu124/demo/index.html")
    assert b"first" in place.storage.read(key)


def test_failed_jobs_need_partial(folder, house):
    wheelhouse = house(cell(), FAILED)
    with pytest.raises(ForgeError, match="job broken failed") as caught:
        folder.publish(wheelhouse)
    assert "--partial" in caught.value.next_step
    assert not folder.path.exists()
    assert len(folder.publish(wheelhouse, partial=True).uploaded) == 1
    assert folder.warnings == ["publishing although job broken failed"]


def test_nothing_that_passed_is_an_error_even_with_partial(folder, house):
    with pytest.raises(ForgeError, match="no file that passed"):
        folder.publish(house(FAILED), partial=True)


def test_old_foreign_and_rejected_files_are_not_published(folder, house, tmp_path):
    wheelhouse, store = tmp_path / "reused", house.store
    good, old = cell(), cell("2.8.0", "12.8", version="0.9")
    store.run(wheelhouse, store.result(old[0], dict(old[1])))
    store.run(
        wheelhouse,
        store.result(good[0], dict(good[1])),
        store.result(old[0], status="cancelled"),
        store.result("bad", rejected=dict([wheel("bad")])),
    )
    name, data = wheel("foreign")
    (wheelhouse / name).write_bytes(data)
    folder.publish(wheelhouse, partial=True)
    assert [path.name for path in folder.path.rglob("*.whl")] == [good[1][0][0]]
    assert any("not validated" in warning for warning in folder.warnings)


def test_every_changed_or_missing_file_is_named_and_nothing_is_published(folder, house):
    wheelhouse = house(cell(), cell("2.8.0", "12.8"), cell("2.9.0", "12.8"))
    changed, missing, _ = sorted(wheelhouse.glob("*.whl"))
    changed.write_bytes(changed.read_bytes().replace(b"Metadata-Version", b"Metadata-Versiom"))
    missing.unlink()
    with pytest.raises(ForgeError) as caught:
        folder.publish(wheelhouse, partial=True)
    assert f"{changed} is not the file that passed" in caught.value.cause
    assert f"{missing} is in the manifest but missing" in caught.value.cause
    assert not folder.path.exists()


def test_a_wheel_over_its_ceiling_stops_all_and_names_its_largest_members(folder, house):
    large = cell("2.8.0", "12.8", filler=os.urandom(2_000_000), job={"max_size": 1_000_000})
    with pytest.raises(ForgeError) as caught:
        folder.publish(house(cell(), large))
    assert "over max-size 1,000,000; largest: demo/filler.bin (2.0 MB)" in caught.value.cause
    assert not folder.path.exists()


def test_a_dry_run_tells_all_and_writes_nothing(place, house):
    place.put("old", wheel(version="0.9"))
    before = place.everything()
    outcome = place.publish(house(cell()), dry_run=True)
    assert (len(outcome.uploaded), len(outcome.adopted)) == (1, 1)
    assert place.everything() == before


def test_a_destination_that_holds_the_wheelhouse_is_refused(folder, house, tmp_path):
    with pytest.raises(UsageError, match="holds the wheelhouse"):
        folder.publish(house(cell()), destination=str(tmp_path))


@pytest.mark.parametrize(
    "flags",
    [
        {"base_url": "wheels.example"},
        {"base_url": "https://user:hush@wheels.example"},
        {"base_url": "https://wheels.example/a b"},
        {"base_url": "https://wheels.example/?a=1"},
        {"acl": "public-read"},
        {"endpoint_url": "http://127.0.0.1"},
        {"folder_template": "{cuda}"},
    ],
)
def test_a_flag_that_does_not_fit_is_named(folder, house, flags):
    with pytest.raises(UsageError) as caught:
        folder.publish(house(cell()), **flags)
    assert "--" + next(iter(flags)).replace("_", "-") in caught.value.cause
    assert "hush" not in caught.value.cause
    assert not folder.path.exists()
