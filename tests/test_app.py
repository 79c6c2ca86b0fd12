from manyforge import __version__
from tests.helpers import manyforge


def test_version_is_printed():
    assert manyforge("--version").stdout == f"manyforge {__version__}\n"


def test_an_unknown_command_is_wrong_usage():
    assert "frobnicate" in manyforge("frobnicate", expect=2).stderr
