import zipfile

import pytest

from tests.checks.making import make_tar, only
from tests.wheels.making import make_wheel, members_of

REFUSED = "pypi : PyPI would refuse it: .*"


@pytest.mark.parametrize(
    ("wheel", "reason"),
    [
        ({"requires": ["lib @ https://example.com/lib.whl"]}, "requires lib by a URL"),
        ({"fields": ["Classifier: Private :: Do Not Upload"]}, "classifier"),
        ({"fields": ["Summary: " + "x" * 513]}, "summary is longer"),
        ({"fields": ["Project-URL: Home, example.com"]}, "not an http"),
        ({"fields": [f"Project-URL: {'x' * 33}, https://example.com"]}, "1 to 32 characters"),
        ({"fields": ["Author-email: Someone <someone>"]}, "not an e-mail address"),
        ({"fields": ["License-Expression: MIT"]}, "license-expression.* 2.4"),
        ({"name": "Demo"}, 'must start with "demo"'),
        ({"tag": "py3-none-manylinux_2_28_sparc"}, "does not know the platform"),
        ({"tag": "py3-none-macosx_13_5_arm64"}, "does not know the platform"),
    ],
)
def test_a_rule_is_a_warning_unless_the_wheel_is_for_pypi(found, wheel, reason):
    only(found({}, **wheel), f"warning {REFUSED}{reason}")
    only(found({}, for_pypi=True, **wheel), f"error {REFUSED}{reason}")


def test_a_label_counts_only_for_pypi(found):
    only(found({}, version="1.0+g1a2b"))
    only(found({}, version="1.0+g1a2b", for_pypi=True), rf"error {REFUSED}label \+g1a2b")


def test_what_upload_tools_mend_passes(found):
    only(found({}, fields=["License-File: LICENSE", "Home-page: UNKNOWN"], for_pypi=True))


def test_the_size_limit_can_be_raised_and_is_not_that_of_a_labelled_wheel(found, monkeypatch):
    monkeypatch.setattr("manyforge.checks.pypi._USUAL_LIMIT", 100)
    only(found({}), f"warning {REFUSED}over its limit")
    only(found({}, max_size=10**6))
    only(found({}, version="1.0+g1a2b"))


def test_odd_zip_files_are_refused(found, tmp_path):
    wheel = make_wheel(tmp_path)
    members = members_of(wheel)
    wheel.write_bytes(wheel.read_bytes() + b"more")
    only(found(wheel), f"warning {REFUSED}other data before or after")

    class Pipe:
        write, flush = (stream := wheel.open("wb")).write, stream.flush

    with Pipe.stream, zipfile.ZipFile(Pipe, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    only(found(wheel), f"warning {REFUSED}data descriptors")


def test_an_sdist_needs_its_normal_name_its_licence_and_a_description_that_renders(found, tmp_path):
    fields = "Metadata-Version: 2.4\nName: My.Lib\nVersion: 1.0\nLicense-File: LICENSE\n\n"
    good = {"my_lib-1.0/PKG-INFO": f"{fields}Text.".encode(), "my_lib-1.0/LICENSE": b""}
    only(found(make_tar(tmp_path / "my_lib-1.0.tar.gz", good), for_pypi=True))
    bad = {"My.Lib-1.0/PKG-INFO": f"{fields}A `broken link`_.".encode()}
    only(
        found(make_tar(tmp_path / "My.Lib-1.0.tar.gz", bad)),
        f"warning {REFUSED}must be named my_lib-1.0.tar.gz",
        f"warning {REFUSED}licence file My.Lib-1.0/LICENSE",
        f"warning {REFUSED}not valid reStructuredText",
    )
