import sys

import pytest

from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.storage.open import open_storage


@pytest.mark.parametrize("url", ["", "gs://bucket", "s3:/bucket", "s3://", "s3://a b/c"])
def test_a_place_that_is_neither_folder_nor_bucket_is_refused(url):
    with pytest.raises(UsageError) as caught:
        open_storage(url)
    assert repr(url) in caught.value.cause
    assert "s3://bucket/prefix" in caught.value.next_step


@pytest.mark.parametrize(
    ("url", "endpoint"),
    [("s3://key:hush@bucket", None), ("s3://bucket", "http://key:hush@127.0.0.1")],
)
def test_a_login_in_a_url_is_refused_and_not_repeated(url, endpoint):
    with pytest.raises(UsageError) as caught:
        open_storage(url, endpoint_url=endpoint)
    assert "hush" not in caught.value.cause


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="file is not a folder"):
        open_storage(str(tmp_path / "file" / "index"))


def test_a_file_url_is_a_folder_and_opening_makes_nothing(tmp_path):
    storage = open_storage((tmp_path / "a b").as_uri())
    assert storage.url == str(tmp_path / "a b")
    assert not list(tmp_path.iterdir())


def test_an_unknown_acl_is_refused():
    with pytest.raises(UsageError, match="'public'"):
        open_storage("s3://bucket", acl="public")


def test_without_boto3_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(UnfitEnvironment) as caught:
        open_storage("s3://bucket")
    assert "pip install 'boto3" in caught.value.next_step
