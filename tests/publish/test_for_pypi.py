import pytest

from manyforge.errors import ForgeError, UsageError
from manyforge.publish.for_pypi import gather_for_pypi
from tests.publish.helpers import Recorder, cell, plain, sdist, wheel


def gather(wheelhouse, folder):
    return gather_for_pypi(wheelhouse, folder, Recorder(), partial=False, dry_run=False)


def test_only_the_files_that_passed_are_copied(house, tmp_path):
    wheelhouse = house(plain(wheel()), plain(sdist(), id="sdist"))
    (wheelhouse / "stray-1.0-py3-none-any.whl").touch()
    gather(wheelhouse, tmp_path / "dist")
    copied = {path.name: path.read_bytes() for path in (tmp_path / "dist").iterdir()}
    assert copied == {name: (wheelhouse / name).read_bytes() for name in (wheel()[0], sdist()[0])}


def test_one_file_that_pypi_would_refuse_holds_back_all(house, tmp_path):
    with pytest.raises(ForgeError, match=r"has the label \+pt25cu124"):
        gather(house(plain(wheel("fine")), cell()), tmp_path / "dist")
    assert not (tmp_path / "dist").exists()


def test_a_folder_with_other_files_is_refused(house, tmp_path):
    gather(house(plain(wheel(version="0.9"))), tmp_path / "dist")
    with pytest.raises(UsageError, match=r"holds demo-0\.9"):
        gather(house(plain(wheel())), tmp_path / "dist")
