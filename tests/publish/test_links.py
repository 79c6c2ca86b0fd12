"""An index whose files lie elsewhere."""

import json

import pytest

from manyforge.errors import ForgeError, UsageError
from tests.publish.helpers import cell, plain, sdist, wheel
from tests.storage.s3_server import serving

PAGE = "pt25cu124/demo/index.html"
FILE = "demo-1.0%2Bpt25cu124-py3-none-any.whl"


@pytest.fixture(scope="module")
def nowhere():
    def application(_environ, start_response):
        start_response("404 Not Found", [])
        return []

    with serving(application) as address:
        yield address


def targets(place, page=PAGE):
    return [link["href"].partition("#sha256=")[0] for link in place.page(page).links]


def test_each_release_keeps_its_own_address_and_no_file_is_uploaded(house, folder, nowhere):
    folder.publish(house(cell()), files_url=nowhere + "/v{version}/{name}/{label}/{file}")
    folder.publish(house(cell(version="2.0"), plain(sdist(), id="s")), files_url=f"{nowhere}/two/")
    assert "not there yet" in folder.warnings[-1]
    folder.publish(house(plain(wheel("other"))))
    assert targets(folder) == [
        f"{nowhere}/two/demo-1.0.tar.gz",
        f"{nowhere}/v1.0/demo/pt25cu124/{FILE}",
        f"{nowhere}/two/{FILE.replace('1.0', '2.0')}",
    ]
    assert not [key for key in folder.everything() if "demo-" in key]
    assert not any("data-core-metadata" in link for link in folder.page(PAGE).links)
    catalog = json.loads(folder.storage.read("manyforge-index.json"))
    assert sorted("url" in entry for entry in catalog["files"]) == [False, True, True, True]


def test_the_same_bytes_move_the_link_or_are_uploaded_and_then_stay(house, folder, nowhere):
    wheelhouse = house(cell())
    folder.publish(wheelhouse, files_url=f"{nowhere}/a")
    folder.publish(wheelhouse, files_url=f"{nowhere}/b")
    assert targets(folder) == [f"{nowhere}/b/{FILE}"]
    folder.publish(wheelhouse)
    folder.publish(wheelhouse, files_url=f"{nowhere}/c")
    assert folder.listed(PAGE) == ["pt25cu124/demo/demo-1.0+pt25cu124-py3-none-any.whl"]


@pytest.mark.parametrize("linking", [True, False])
def test_a_linked_file_never_changes(house, folder, nowhere, linking):
    folder.publish(house(cell(filler=b"a")), files_url=nowhere)
    before = folder.everything()
    with pytest.raises(ForgeError, match="other bytes"):
        folder.publish(house(cell(filler=b"b")), files_url=nowhere if linking else None)
    assert folder.everything() == before


def test_two_folders_cannot_link_one_address_with_two_hashes(house, folder, nowhere):
    first = house(plain(wheel(filler=b"a"), torch="2.5.1"))
    folder.publish(first, files_url=nowhere, layout="flat")
    with pytest.raises(ForgeError, match="links these with other bytes"):
        folder.publish(house(plain(wheel(filler=b"b"), torch="2.8.0")), files_url=nowhere)


@pytest.mark.parametrize(
    "template",
    [
        "",
        "releases/{file}",
        "https://x.example/{tag}",
        "https://x.example/{file",
        "https://a:s3cret@x",
    ],
)
def test_a_bad_template_is_refused_before_anything_is_written(house, folder, template):
    with pytest.raises(UsageError, match="--files-url") as caught:
        folder.publish(house(cell()), files_url=template)
    assert "s3cret" not in caught.value.cause and not folder.path.exists()
