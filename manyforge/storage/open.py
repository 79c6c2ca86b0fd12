"""Open the storage that a path or URL names."""

import re
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote

from manyforge.errors import UnfitEnvironment, UsageError
from manyforge.storage.folder import FolderStorage
from manyforge.storage.protocol import Storage, checked_key

ACLS = (
    "private",
    "public-read",
    "authenticated-read",
    "bucket-owner-read",
    "bucket-owner-full-control",
)
_FORMS = "give a folder, or s3://bucket/prefix (with --endpoint-url for a server other than AWS)"


def open_storage(url: str, *, endpoint_url: str | None = None, acl: str | None = None) -> Storage:
    """`url` is a folder, a `file://` URL or `s3://bucket/prefix`. Nothing is written yet."""
    if url.lower().startswith("s3://"):
        return _open_bucket(url, endpoint_url, acl)
    if url.startswith("file:///"):
        return _open_folder(Path(unquote(url.removeprefix("file://"))))
    if not url.strip() or re.match(r"(?i)[a-z][a-z0-9+.-]*://|s3:", url):
        raise UsageError(f"cannot store files at {without_login(url)!r}", next_step=_FORMS)
    return _open_folder(Path(url).expanduser())


def without_login(url: str) -> str:
    """Hide the login of a refused URL, which may be too malformed for `Masker`."""
    return re.sub(r"://.*@", "://***@", url)


def _open_folder(path: Path) -> Storage:
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is not a folder", next_step=_FORMS)
    return FolderStorage(path)


def _open_bucket(url: str, endpoint_url: str | None, acl: str | None) -> Storage:
    bucket, _, prefix = url[len("s3://") :].partition("/")
    if not re.fullmatch(r"[\w.-]+", bucket, re.ASCII):
        raise UsageError(f"{without_login(url)!r} does not name a bucket", next_step=_FORMS)
    if endpoint_url and "@" in endpoint_url:
        raise UsageError(
            f"--endpoint-url {without_login(endpoint_url)!r} holds a login",
            next_step="put it in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead",
        )
    if acl and acl not in ACLS:
        raise UsageError(f"--acl {acl!r} is unknown", next_step=f"use one of {', '.join(ACLS)}")
    if find_spec("boto3") is None:
        raise UnfitEnvironment(
            f"{url} needs boto3, which is not installed",
            next_step="install it beside manyforge: pip install 'boto3>=1.36'",
        )
    from manyforge.storage.s3 import S3Storage

    prefix = checked_key("/".join(part for part in prefix.split("/") if part not in ("", ".")))
    return S3Storage(bucket, prefix, endpoint_url=endpoint_url or None, acl=acl)
