import pytest

from manyforge.errors import UsageError
from tests.publish.helpers import cell, plain, sdist, wheel

PT25 = "demo-1.0+pt25cu124-py3-none-any.whl"
PT28 = "demo-1.0+pt28cu128-py3-none-any.whl"


def test_each_variant_has_its_own_index_and_unlabelled_files_are_in_all(place, house):
    place.publish(house(cell(), plain(sdist(), build="sdist")))
    place.publish(house(cell("2.8.0", "12.8")))
    source = "simple/demo/demo-1.0.tar.gz"
    assert place.listed("pt25cu124/demo/index.html") == [source, f"pt25cu124/demo/{PT25}"]
    assert place.listed("pt28cu128/demo/index.html") == [source, f"pt28cu128/demo/{PT28}"]
    assert place.listed("simple/demo/index.html") == [source]
    assert place.warnings == []


def test_a_later_unlabelled_file_joins_the_earlier_variants(folder, house):
    folder.publish(house(cell()))
    folder.publish(house(plain(wheel("tool"))))
    assert folder.page("pt25cu124/index.html").links == [{"href": "demo/"}, {"href": "tool/"}]
    assert folder.listed("pt25cu124/tool/index.html") == ["simple/tool/tool-1.0-py3-none-any.whl"]


def test_links_carry_requires_python_and_for_wheels_the_metadata(folder, house):
    built = wheel("My_Pkg", headers="Requires-Python: >=3.8,<4\n")
    folder.publish(house(plain(built, sdist("my_pkg"))))
    of_wheel, of_sdist = folder.page("simple/my-pkg/index.html").links
    assert of_wheel["data-requires-python"] == ">=3.8,<4"
    assert b"Name: My_Pkg" in folder.storage.read(f"simple/my-pkg/{built[0]}.metadata")
    assert of_sdist["data-requires-python"] == ">=3.9"
    assert "data-core-metadata" in of_wheel and "data-core-metadata" not in of_sdist


def test_a_commit_in_the_label_makes_no_new_variant(folder, house):
    own, bare = wheel("demo", "1.0+g1a2b.cu124"), wheel("tool", "1.0+g1a2b")
    folder.publish(house(plain(own, local_version="CU124"), plain(bare, id="tool")))
    assert folder.listed("cu124/demo/index.html") == [f"cu124/demo/{own[0]}"]
    assert folder.listed("simple/tool/index.html") == [f"simple/tool/{bare[0]}"]


def test_a_variant_lists_and_pins_what_it_needs_under_another_label(folder, house):
    core = wheel("core", "1.0+cu124")
    needing = cell(job={"needs": ("common",)})
    folder.publish(house(plain(core, id="common", local_version="cu124"), needing))
    assert folder.listed("pt25cu124/core/index.html") == [f"cu124/core/{core[0]}"]
    assert "demo==1.0+pt25cu124 core==1.0+cu124" in folder.page("index.html").commands["pip"][0]


def test_flat_has_a_page_in_each_folder_and_one_beside_it(place, house):
    place.publish(house(cell(), plain(sdist(), build="sdist")), layout="flat")
    files = ["any/demo-1.0.tar.gz", f"torch-2.5.1_cu124/{PT25}"]
    assert place.listed("torch-2.5.1_cu124/index.html") == files
    assert place.listed("torch-2.5.1_cu124.html") == files


def test_flat_without_torch_goes_by_the_label(folder, house):
    built = wheel(version="1.0+cu124")
    folder.publish(house(plain(built, local_version="cu124")), layout="flat")
    assert folder.listed("cu124.html") == [f"cu124/{built[0]}"]


def test_flat_keeps_one_name_in_several_folders(folder, house):
    for cuda in ("12.4", "12.8"):
        built = plain(wheel(filler=cuda.encode()), cuda=cuda)
        folder.publish(house(built), layout="flat", folder_template="{cuda}")
    assert folder.listed("cu124.html") == ["cu124/demo-1.0-py3-none-any.whl"]
    assert folder.listed("cu128.html") == ["cu128/demo-1.0-py3-none-any.whl"]


def test_the_index_remembers_its_flags(folder, house):
    flags = {"folder_template": "{cuda}/torch{torch_version}", "base_url": "https://w.example/a"}
    folder.publish(house(cell()), layout="flat", **flags)
    folder.publish(house(cell("2.8.0", "12.8")))
    assert folder.listed("cu128/torch2.8.0.html") == [f"cu128/torch2.8.0/{PT28}"]
    assert (
        folder.page("index.html")
        .commands["pip"][0]
        .endswith("--find-links https://w.example/a/cu128/torch2.8.0.html")
    )


def test_an_index_keeps_its_layout(folder, house):
    folder.publish(house(cell()))
    before = folder.everything()
    with pytest.raises(UsageError, match="whose layout is simple"):
        folder.publish(house(cell("2.8.0", "12.8")), layout="flat")
    assert folder.everything() == before


@pytest.mark.parametrize("template", ["../{cuda}", "/{cuda}", "{cdua}", "a b", "index", "<b>"])
def test_a_template_that_gives_no_plain_folder_is_refused(folder, house, template):
    with pytest.raises(UsageError) as caught:
        folder.publish(house(cell()), layout="flat", folder_template=template)
    assert repr(template) in caught.value.cause
    assert not folder.path.exists()


def test_a_page_that_mixes_variants_is_warned_of(folder, house):
    cells = house(cell("2.9.0", "12.8"), cell("2.10.0", "12.8"))
    folder.publish(cells, layout="flat", folder_template="{cuda}")
    [warning] = folder.warnings
    assert "cu128 mixes labels of demo 1.0 (+pt210cu128, +pt29cu128)" in warning
    assert len(folder.page("index.html").commands["pip"]) == 2
