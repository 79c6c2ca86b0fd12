import json

import pytest

from manyforge.checks.run import check_file
from manyforge.errors import ForgeError
from manyforge.model.expected import Expected
from manyforge.wheels.combining import combine_wheels
from tests.wheels.making import make_wheel, members_of

SBOM = "demo-1.0.dist-info/sboms/x.cdx.json"


@pytest.fixture
def combine(tmp_path):
    def combine(*wheels):
        folders = [tmp_path / str(number) for number in range(len(wheels) + 1)]
        for folder in folders:
            folder.mkdir()
        paths = [make_wheel(folder, **keys) for folder, keys in zip(folders, wheels, strict=False)]
        return combine_wheels(paths, folders[-1], epoch=0)

    return combine


def sbom(library):
    needs = [{"ref": "demo", "dependsOn": [library]}]
    return json.dumps({"components": [{"name": library}], "dependencies": needs}).encode()


def test_files_requirements_and_sboms_are_merged(combine):
    wheel = combine(
        {"files": {"demo/a": b"a", "demo/same": b"=", SBOM: sbom("a")}, "requires": ["x", "cu12"]},
        {"files": {"demo/b": b"b", "demo/same": b"=", SBOM: sbom("b")}, "requires": ["x", "cu13"]},
    )
    members = members_of(wheel)
    assert [members[f"demo/{name}"] for name in ("a", "b", "same")] == [b"a", b"b", b"="]
    lines = b"Requires-Dist: x\nRequires-Dist: cu12\nRequires-Dist: cu13\n"
    assert lines in members["demo-1.0.dist-info/METADATA"]
    assert json.loads(members[SBOM])["dependencies"] == [{"ref": "demo", "dependsOn": ["a", "b"]}]
    assert check_file(wheel, Expected()).errors == ()


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"files": {"demo/lib": b"2"}}, "differ in demo/lib"),
        ({"fields": ["Requires-Python: >=3.12"]}, "differ in demo-1.0.dist-info/METADATA"),
        ({"version": "1.0+cu130"}, "their names differ"),
    ],
)
def test_any_other_difference_is_named(combine, second, words):
    with pytest.raises(ForgeError, match=words):
        combine({"files": {"demo/lib": b"1"}}, second)
