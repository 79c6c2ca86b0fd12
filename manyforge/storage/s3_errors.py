"""Which failures of S3 are worth another attempt, and what to tell the user about the rest."""

from botocore import exceptions
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from manyforge.errors import ForgeError, UnfitEnvironment, UsageError

FAILURES = (
    exceptions.BotoCoreError,
    exceptions.ClientError,
    RetriesExceededError,
    S3DownloadFailedError,
)
_BROKEN_TRANSFER = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    RetriesExceededError,
    S3DownloadFailedError,
)
_PASSING_CODES = {"ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "BadDigest"}
_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_NO_CHECKSUMS = "AWS_REQUEST_CHECKSUM_CALCULATION=when_required"
_USAGE_ADVICE = {
    "NoSuchBucket": "create the bucket, or check its name and --endpoint-url",
    "AccessControlListNotSupported": (
        "this bucket has ACLs turned off: open it with a bucket policy, and leave out --acl"
    ),
}


def code_of(error: BaseException) -> str:
    if isinstance(error, exceptions.ClientError):
        return error.response.get("Error", {}).get("Code", "")
    return ""


def status_of(error: BaseException) -> int:
    if isinstance(error, exceptions.ClientError):
        return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    return 0


def is_missing(error: BaseException) -> bool:
    return status_of(error) == 404 and code_of(error) != "NoSuchBucket"


def is_passing(error: BaseException) -> bool:
    if isinstance(error, exceptions.SSLError):
        return "CERTIFICATE_VERIFY_FAILED" not in str(error)
    return (
        isinstance(error, _BROKEN_TRANSFER)
        or status_of(error) in (408, 429, 500, 502, 503, 504)
        or code_of(error) in _PASSING_CODES
    )


def explained(error: Exception, doing: str) -> ForgeError:
    cause = f"cannot {doing}: {' '.join(str(error).split())}"
    if advice := _USAGE_ADVICE.get(code_of(error)):
        return UsageError(cause, next_step=advice)
    if isinstance(error, exceptions.ParamValidationError):
        return UsageError(cause, next_step="write the place as s3://bucket/prefix")
    if isinstance(error, exceptions.SSLError):
        return UnfitEnvironment(cause, next_step="name the server's authority in AWS_CA_BUNDLE")
    if isinstance(error, exceptions.ConnectionError):
        return UnfitEnvironment(cause, next_step="check the network and --endpoint-url")
    if is_passing(error):
        return ForgeError(cause, next_step="run the command again: it carries on where it stopped")
    if code_of(error) == "SignatureDoesNotMatch":
        return UnfitEnvironment(
            cause,
            next_step="check AWS_SECRET_ACCESS_KEY; Google Cloud Storage also answers so to"
            f" checksums, and needs {_NO_CHECKSUMS}",
        )
    if status_of(error) in (401, 403):
        return UnfitEnvironment(
            cause,
            next_step="check the credentials: they need s3:ListBucket, s3:GetObject and"
            " s3:PutObject, and with --acl also s3:PutObjectAcl",
        )
    if isinstance(error, exceptions.BotoCoreError):
        return UnfitEnvironment(cause, next_step=_CREDENTIALS)
    return ForgeError(
        cause,
        next_step="check the region (AWS_DEFAULT_REGION) and --endpoint-url; a server that"
        f" rejects checksums needs {_NO_CHECKSUMS}",
    )
