"""`format1/` holds indexes as earlier releases wrote them. They must never be remade."""

import json
import shutil
from pathlib import Path

import pytest

from manyforge.errors import ForgeError, UsageError
from tests.publish.helpers import cell, plain, wheel

STORED = Path(__file__).parent / "format1"
CATALOG = "manyforge-index.json"


def edit_catalog(folder, change):
    document = json.loads(folder.storage.read(CATALOG))
    change(document)
    folder.storage.write(CATALOG, json.dumps(document).encode())


@pytest.mark.parametrize(
    ("layout", "page"), [("simple", "pt25cu124/demo/index.html"), ("flat", "cu124/torch2.5.1.html")]
)
def test_an_index_of_the_first_release_takes_new_files_and_keeps_the_old(
    folder, house, layout, page
):
    shutil.copytree(STORED / layout, folder.path)
    links, commands = folder.page(page).links, folder.page("index.html").commands["pip"]
    with pytest.raises(ForgeError, match="other bytes"):
        folder.publish(house(cell()))
    outcome = folder.publish(house(cell(version="2.0rc1")))
    assert (outcome.adopted, outcome.unlisted, folder.warnings) == ([], [], [])
    assert folder.page(page).links[:-1] == links
    assert folder.listed(page)[-1] == outcome.uploaded[0].key
    assert folder.page("index.html").commands["pip"] == commands


def test_an_index_of_the_second_release_keeps_its_links(folder, house):
    shutil.copytree(STORED / "linked", folder.path)
    page, stored = "simple/demo/index.html", json.loads(folder.storage.read(CATALOG))
    links = folder.page(page).links
    folder.publish(house(plain(wheel(version="2.0"))))
    assert len(links) == 2 and folder.page(page).links[:2] == links
    assert json.loads(folder.storage.read(CATALOG))["files"][:2] == stored["linked"]


def test_fields_of_a_later_release_are_handed_on(folder, house):
    wheelhouse = house(cell())
    folder.publish(wheelhouse)

    def add_fields(document):
        for part in (document, document["settings"], document["files"][0]):
            part["later"] = [1]

    edit_catalog(folder, add_fields)
    folder.publish(wheelhouse)
    folder.publish(house(cell(version="2.0")))
    assert folder.storage.read(CATALOG).count(b'"later"') == 3


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format": 2, "files": 0}, "has format 2"),
        ({"format": None}, "is damaged"),
        ({"files": [{"key": "notes.txt", "size": 1}]}, "is damaged: files.0.key"),
    ],
)
def test_a_newer_or_damaged_catalog_is_refused_and_left_alone(folder, house, change, said):
    folder.publish(house(cell()))
    edit_catalog(folder, lambda document: document.update(change))
    before = folder.everything()
    with pytest.raises(UsageError, match=said):
        folder.publish(house(cell(version="2.0")))
    assert folder.everything() == before
