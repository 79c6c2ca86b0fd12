"""Destinations that hold other people's files, or have lost some of ours."""

import pytest

from manyforge.errors import ForgeError
from tests.publish.helpers import FolderPlace, cell, plain, sdist, wheel

FLAT = "torch-2.5.1_cu124"
OLD = wheel(version="0.9+pt25cu124", headers="Requires-Python: >=3.7\n")


def test_wheels_that_are_there_are_listed_with_hashes_and_read_once(place, house):
    place.put(FLAT, OLD)
    place.put("torch-1.13.0+cu117", other := wheel("other", "0.1+pt113cu117"))
    wheelhouse = house(cell())
    assert len(place.publish(wheelhouse, layout="flat").adopted) == 2
    assert place.listed(f"{FLAT}.html")[0] == f"{FLAT}/{OLD[0]}"
    assert place.page(f"{FLAT}.html").links[0]["data-requires-python"] == ">=3.7"
    assert place.listed("torch-1.13.0+cu117.html") == [f"torch-1.13.0+cu117/{other[0]}"]
    assert not place.publish(wheelhouse).adopted


def test_simple_lists_an_adopted_wheel_by_its_label_where_it_lies(folder, house):
    folder.put("old: #1", OLD)
    folder.publish(house(cell()))
    assert folder.listed("pt25cu124/demo/index.html")[0] == f"old: #1/{OLD[0]}"


def test_a_name_that_is_there_elsewhere_is_neither_copied_nor_given_other_bytes(folder, house):
    same = cell(filler=b"a")
    folder.put("", same[1][0])
    with pytest.raises(ForgeError, match="other bytes"):
        folder.publish(house(cell(filler=b"b")))
    assert not folder.publish(house(same)).uploaded
    assert folder.listed("pt25cu124/demo/index.html") == [same[1][0][0]]


def test_of_two_adopted_files_with_one_name_the_first_stays_listed(folder, house):
    folder.put("b", wheel(filler=b"1"))
    folder.publish(house(cell()))
    folder.put("a", wheel(filler=b"2"))
    folder.publish(house(cell()))
    assert folder.listed("simple/demo/index.html") == ["b/demo-1.0-py3-none-any.whl"]
    assert "a/demo-1.0-py3-none-any.whl is not listed" in folder.warnings[0]


def test_quick_adoption_lists_without_reading_and_a_later_publish_adds_hashes(folder, house):
    folder.put(FLAT, OLD)
    wheelhouse = house(cell())
    folder.publish(wheelhouse, layout="flat", quick_adopt=True)
    assert "#" not in folder.page(f"{FLAT}.html").links[0]["href"]
    assert not folder.publish(wheelhouse, quick_adopt=True).adopted
    folder.publish(wheelhouse)
    assert len(folder.listed(f"{FLAT}.html")) == 2


def test_a_broken_wheel_that_is_there_stops_nothing_and_is_not_offered(folder, house):
    folder.put(FLAT, (OLD[0], b"no archive"))
    folder.publish(house(cell()), layout="flat")
    assert len(folder.listed(f"{FLAT}.html")) == 1
    assert "is damaged, and is not listed" in folder.warnings[0]


DAMAGE = {
    "cut": lambda data: data[:100],
    "emptied": lambda data: b"",
    "lengthened": lambda data: data[:40] + bytes(40) + data[40:],
}


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("file", [wheel(), sdist()], ids=["wheel", "sdist"])
def test_a_published_file_that_was_damaged_keeps_its_hash(folder, house, file, damage, quick):
    folder.publish(house(plain(file)))
    [before] = folder.page("simple/demo/index.html").links
    folder.put("simple/demo", (file[0], damage(file[1])))
    folder.publish(house(plain(wheel(version="1.1"))), quick_adopt=quick)
    assert folder.page("simple/demo/index.html").links[0] == before
    assert "keeps its old hash" in folder.warnings[0]


@pytest.mark.parametrize("damage", [DAMAGE["cut"], lambda data: data[::-1]], ids=["cut", "same"])
def test_publishing_a_damaged_file_again_restores_it_but_takes_no_other_bytes(place, house, damage):
    name, data = wheel()
    place.publish(house(plain((name, data))))
    place.put("simple/demo", (name, damage(data)))
    with pytest.raises(ForgeError, match="other bytes"):
        place.publish(house(plain(wheel(filler=b"other"))))
    assert len(place.publish(house(plain((name, data)))).uploaded) == 1
    assert place.listed("simple/demo/index.html") == [f"simple/demo/{name}"]


def test_other_peoples_pages_are_not_lost(place, house):
    place.storage.write("index.html", b"home")
    place.storage.write(f"{FLAT}.html", b"links")
    assert place.publish(house(cell()), layout="flat").landing == "manyforge.html"
    assert place.storage.read("index.html") == b"home"
    assert place.storage.read(f"{FLAT}.html.before-manyforge") == b"links"
    assert place.page("manyforge.html").commands["pip"]


def test_an_index_inside_and_hidden_or_rejected_files_are_not_adopted(folder, house):
    FolderPlace(folder.path / "nightly").publish(house(cell(version="2.0.dev1")))
    folder.put(".cache", OLD)
    folder.put("wheelhouse/rejected", OLD)
    folder.put("", ("notes.whl", b""))
    assert not folder.publish(house(cell())).adopted


def test_a_deleted_file_leaves_the_pages_even_as_its_projects_last(place, house):
    first = place.publish(house(cell(name="gone"), cell(version="0.9")))
    for entry in first.uploaded:
        place.delete(entry.key)
    outcome = place.publish(house(cell()))
    assert len(outcome.unlisted) == 2
    assert place.listed("pt25cu124/demo/index.html") == [outcome.uploaded[0].key]
    assert place.listed("pt25cu124/gone/index.html") == []
    assert place.page("pt25cu124/index.html").links == [{"href": "demo/"}]
    assert b"demo-0.9" not in place.storage.read("manyforge-index.json")


def test_a_file_replaced_from_outside_gets_its_true_hash_and_a_warning(folder, house):
    folder.publish(house(plain(wheel())))
    folder.put("simple/demo", wheel(filler=b"longer"))
    folder.publish(house(cell()))
    assert len(folder.listed("simple/demo/index.html")) == 1
    assert "replaced from outside" in folder.warnings[0]


def test_a_lost_catalog_is_made_again_from_the_files(folder, house):
    folder.publish(house(plain(wheel(version="0.9+g1.cu124"), local_version="cu124")))
    before = folder.listed("cu124/demo/index.html")
    folder.delete("manyforge-index.json")
    folder.delete("cu124/demo/index.html")
    folder.publish(house(cell()))
    assert folder.listed("cu124/demo/index.html") == before
