import pytest
from tenacity import wait_none

from tests.publish.helpers import BucketPlace, FolderPlace, Houses
from tests.storage.s3_server import bucket, s3_server

__all__ = ["bucket", "s3_server"]


@pytest.fixture
def house(tmp_path):
    return Houses(tmp_path)


@pytest.fixture
def folder(tmp_path):
    return FolderPlace(tmp_path / "the índex")


@pytest.fixture
def s3(bucket):
    return BucketPlace(bucket)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def no_pause_between_rounds(monkeypatch):
    monkeypatch.setattr("manyforge.publish.update.PAUSE", wait_none())
