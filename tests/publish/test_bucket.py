import pytest

from manyforge.errors import ForgeError, UsageError
from tests.publish.helpers import cell, wheel

pytestmark = pytest.mark.slow


def private_keys(s3):
    def is_public(key):
        grants = s3.bucket.client.get_object_acl(Bucket=s3.bucket.name, Key=f"whl/{key}")["Grants"]
        return any(grant["Grantee"].get("URI", "").endswith("AllUsers") for grant in grants)

    return [key for key in s3.storage.sizes() if not is_public(key)]


def test_a_page_is_html_under_both_of_its_keys(s3, house):
    s3.publish(house(cell()))
    for folder in ("", "pt25cu124/", "pt25cu124/demo/"):
        assert s3.storage.read(folder) == s3.storage.read(f"{folder}index.html")
        head = s3.bucket.client.head_object(Bucket=s3.bucket.name, Key=f"whl/{folder}")
        assert (head["ContentType"], head["CacheControl"]) == (
            "text/html; charset=utf-8",
            "no-cache",
        )


def test_the_top_of_a_bucket_is_a_destination(s3, house):
    s3.publish(house(cell()), destination=f"s3://{s3.bucket.name}/")
    page = s3.bucket.client.get_object(Bucket=s3.bucket.name, Key="index.html")["Body"].read()
    assert f"{s3.bucket.endpoint}/{s3.bucket.name}/pt25cu124/".encode() in page


def test_a_rerun_writes_nothing(s3, house):
    wheelhouse = house(cell())
    s3.publish(wheelhouse)
    s3.bucket.server.requests.clear()
    s3.publish(wheelhouse)
    assert {method for method, _ in s3.bucket.server.requests} == {"GET", "HEAD"}


def test_an_acl_reaches_all_that_manyforge_wrote_and_is_remembered(s3, house):
    s3.put("theirs", theirs := wheel(version="0.9"))
    wheelhouse = house(cell())
    s3.publish(wheelhouse)
    assert private_keys(s3) == list(s3.storage.sizes())
    s3.publish(wheelhouse, acl="public-read")
    s3.publish(house(cell("2.8.0", "12.8")))
    assert private_keys(s3) == [f"theirs/{theirs[0]}"]


def test_a_bucket_without_acls_is_explained(s3, house):
    refusal = (400, "AccessControlListNotSupported")
    s3.bucket.server.fault = lambda _m, _p, environ: "HTTP_X_AMZ_ACL" in environ and refusal
    with pytest.raises(UsageError) as caught:
        s3.publish(house(cell()), acl="public-read")
    assert "--acl" in caught.value.next_step


def test_a_server_without_conditional_writes_works_with_a_warning(s3, house):
    conditions = {"HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"}
    s3.bucket.server.fault = lambda _m, _p, environ: conditions & set(environ) and (501, "No")
    s3.publish(house(cell()))
    s3.publish(house(cell(version="2.0")))
    assert len(s3.listed("pt25cu124/demo/index.html")) == 2
    assert "one publish at a time" in s3.warnings[0]


def test_a_listing_is_read_to_its_end_or_no_page_is_written(s3, house):
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    for number in range(1001):
        key = f"whl/old/{'ab'[number % 2]}-{number}-py3-none-any.whl"
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(s3.bucket.name, key, b"wheel")
    wheelhouse, server = house(cell()), s3.bucket.server
    server.fault = lambda _m, _p, request: "token" in request["QUERY_STRING"] and (403, "No")
    with pytest.raises(ForgeError, match="cannot list"):
        s3.publish(wheelhouse, quick_adopt=True)
    assert "PUT" not in {method for method, _ in server.requests}
    server.fault = None
    s3.publish(wheelhouse, quick_adopt=True)
    assert [len(s3.page(f"simple/{name}/").links) for name in "ab"] == [501, 500]
