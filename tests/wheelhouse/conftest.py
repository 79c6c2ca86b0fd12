import pytest

from tests.wheelhouse.helpers import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "wheel house é"
