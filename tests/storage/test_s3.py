import re

import pytest

from manyforge.errors import ForgeError, UnfitEnvironment, UsageError
from manyforge.files import sha256_of
from manyforge.storage.open import open_storage
from manyforge.storage.s3 import bucket_address

pytestmark = pytest.mark.slow


@pytest.fixture
def storage(bucket):
    return open_storage(bucket.url + "//", endpoint_url=bucket.endpoint)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").write_bytes(b"x" * 1000)
    return tmp_path / "source"


@pytest.mark.parametrize("failure", [(503, "SlowDown"), (409, "ConditionalRequestConflict")])
def test_a_passing_failure_is_retried_and_counted_once(bucket, storage, source, failure):
    failures = [failure] * 4
    bucket.server.fault = lambda *_: failures.pop() if failures else None
    sent = []
    assert storage.create(source, "name", sha256_of(source), sent.append)
    assert not failures
    assert storage.read("name") == source.read_bytes()
    assert sum(sent) == 1000


def test_a_lasting_failure_names_the_key(bucket, storage):
    bucket.server.fault = lambda *_: (500, "InternalError")
    with pytest.raises(ForgeError, match=f"cannot write {bucket.url}/name: .*InternalError"):
        storage.write("name", b"")


def test_a_refusal_is_not_retried_nor_taken_for_a_missing_key(bucket, storage):
    bucket.server.fault = lambda *_: (403, "AccessDenied")
    with pytest.raises(UnfitEnvironment) as caught:
        storage.read("name")
    assert "s3:ListBucket" in caught.value.next_step
    assert len(bucket.server.requests) == 1


def test_a_missing_bucket_is_not_taken_for_a_missing_key(bucket):
    with pytest.raises(UsageError, match="NoSuchBucket"):
        open_storage("s3://absent", endpoint_url=bucket.endpoint).read("name")


def test_missing_credentials_are_explained(bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(UnfitEnvironment) as caught:
        open_storage(bucket.url, endpoint_url=bucket.endpoint).read("name")
    assert "AWS_ACCESS_KEY_ID" in caught.value.next_step


def test_an_endpoint_without_a_scheme_is_refused(bucket):
    with pytest.raises(UsageError, match=r"127\.0\.0\.1"):
        open_storage(bucket.url, endpoint_url=bucket.endpoint.removeprefix("http://"))


def test_a_server_without_conditional_writes_still_keeps_what_is_there(bucket, storage, source):
    def unconditional(_method, _path, environ):
        conditional = "HTTP_IF_NONE_MATCH" in environ or "HTTP_IF_MATCH" in environ
        return (501, "NotImplemented") if conditional else None

    bucket.server.fault = unconditional
    assert storage.create(source, "name", sha256_of(source))
    assert not storage.is_exclusive
    assert not storage.swap("name", b"other", None)
    assert storage.read("name") == source.read_bytes()


def test_the_digest_of_a_created_file_is_known_without_a_download(bucket, storage, source):
    storage.create(source, "name", sha256_of(source))
    assert storage.sha256("name") == sha256_of(source)
    assert [method for method, _ in bucket.server.requests] == ["PUT", "HEAD"]


def test_a_listing_keeps_to_its_prefix(bucket, storage):
    bucket.client.put_object(Bucket=bucket.name, Key="whl-old/other", Body=b"")
    storage.write("name", b"1")
    assert storage.sizes() == {"name": 1}


def test_on_aws_a_buckets_address_is_a_host_unless_its_name_has_dots():
    assert bucket_address("https://s3.amazonaws.com", "a") == "https://a.s3.amazonaws.com/"
    assert bucket_address("https://s3.amazonaws.com", "a.b") == "https://s3.amazonaws.com/a.b/"
    assert bucket_address("http://127.0.0.1:9000/", "a") == "http://127.0.0.1:9000/a/"


def test_a_server_that_refuses_quoted_etags_still_swaps_and_still_notices_a_rival(bucket, storage):
    """As DigitalOcean Spaces does."""

    def bare_only(_method, _path, environ):
        if (etag := environ.get("HTTP_IF_MATCH", "")).startswith('"'):
            return 412, "PreconditionFailed"
        if etag:
            environ["HTTP_IF_MATCH"] = f'"{etag}"'
        return None

    storage.write("name", b"first")
    bucket.server.fault = bare_only
    version = storage.read_versioned("name").version
    assert storage.swap("name", b"second", version)
    assert not storage.swap("name", b"third", version)
    assert storage.read("name") == b"second"


def test_a_wrong_signature_is_given_both_of_its_causes(bucket, storage):
    bucket.server.fault = lambda *_: (403, "SignatureDoesNotMatch")
    with pytest.raises(UnfitEnvironment) as caught:
        storage.write("name", b"")
    assert re.search("AWS_SECRET_ACCESS_KEY.*CHECKSUM_CALCULATION", caught.value.next_step)
