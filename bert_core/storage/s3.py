"""Makes the S3 clients and explains their errors.

Credentials and the endpoint come from the usual AWS chain, never from settings.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bert_core.errors import PipelineError, TransientError, UserError
from bert_core.files import json_digest
from bert_core.settings.value_types import hide_credentials

_TRANSIENT_CODES = {"RequestTimeout", "SlowDown", "Throttling", "ConditionalRequestConflict"}
_EXPIRED_CODES = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidTokenId"}
_FIXED_SOURCES = {"env", "shared-credentials-file", "config-file"}
"""Credentials from these are temporary only if they have a token. Asking any other source for its token may fail."""

renewals: list[Callable[[], None]] = []
"""Each is called when the credentials have expired, and may put new ones into the environment."""


class ExpiredCredentials(TransientError):
    """Temporary credentials have run out. The next use of S3 looks for new ones."""


def is_url(location: str) -> bool:
    return location.lower().startswith("s3://")


def client_options() -> dict[str, Any]:
    options: dict[str, Any] = {"connect_timeout": 10, "retries": {"mode": "standard"}, "max_pool_connections": 32}
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        if not endpoint.lower().startswith(("http://", "https://")):
            raise UserError("AWS_ENDPOINT_URL must start with http:// or https://.")
        if hide_credentials(endpoint) != endpoint:  # Error messages would quote the endpoint.
            raise UserError("AWS_ENDPOINT_URL holds credentials. Give them in AWS_ACCESS_KEY_ID and its secret.")
        # Some S3-compatible stores reject the checksums that boto3 adds by default. Our manifests check the bytes.
        options |= {"request_checksum_calculation": "when_required", "response_checksum_validation": "when_required"}
    return options


def filesystem() -> Any:
    """Returns the shared s3fs client. Call this for each use, since new credentials need a new client."""
    return _filesystem(_identity())


def client(*, only_creates: bool = False) -> Any:
    """Returns the shared boto3 client. With `only_creates`, S3 refuses its uploads to a key that exists."""
    return _client(_identity(), only_creates)


@functools.lru_cache(maxsize=1)
def _filesystem(identity: str) -> Any:
    import s3fs  # It is slow to import, and most runs do not need it.

    return s3fs.S3FileSystem(config_kwargs=client_options(), use_listings_cache=False, skip_instance_cache=True)


@functools.lru_cache(maxsize=2)
def _client(identity: str, only_creates: bool) -> Any:
    import boto3
    from botocore.config import Config

    made = boto3.Session().client("s3", config=Config(**client_options()))
    if only_creates:  # `upload_file` has no argument for this condition.
        for call in ("PutObject", "CompleteMultipartUpload"):
            made.meta.events.register(
                f"before-parameter-build.s3.{call}", lambda params, **_: params.update(IfNoneMatch="*")
            )
    return made


def _identity() -> str:
    """Returns a digest that changes whenever a new client is needed: with the AWS variables, or after a fork."""
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_") or name == "HOME"}
    return json_digest([os.getpid(), variables])


def files_under(url: str) -> dict[str, dict[str, Any]]:
    """Returns S3's details, such as `size` and `ETag`, for each object under `url`, by its path from there."""
    with explained(f"list {url}"):
        found = filesystem().find(url, detail=True)
    start = len(url) - len("s3://") + 1
    return {key[start:]: details for key, details in sorted(found.items())}


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turns the errors of boto3 and s3fs into ours. `action` completes 'Cannot …'."""
    from boto3.exceptions import RetriesExceededError, S3UploadFailedError
    from botocore import exceptions

    try:
        yield
    except S3UploadFailedError as error:
        raise _explain(error.__context__ or error, action) from error
    except (RetriesExceededError, exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise _explain(error, action) from error
    except OSError as error:
        if isinstance(error.__cause__, exceptions.ClientError):  # s3fs wraps S3's answers in file errors.
            raise _explain(error.__cause__, action) from error
        raise
    except RuntimeError as error:
        if "refreshed credentials are still expired" in str(error):  # botocore has no class for this error.
            raise _expired(action, "the AWS credentials have expired, and their source has no newer ones") from error
        raise


def _expired(action: str, cause: str) -> ExpiredCredentials:
    """Returns the error to raise, and drops the clients, since each keeps the credentials that it was made with."""
    for renew in renewals:
        renew()
    _filesystem.cache_clear()
    _client.cache_clear()
    if os.environ.get("AWS_SESSION_TOKEN") and not renewals:
        way_out = "They are those of AWS_SESSION_TOKEN, so set new ones and run again."
    else:
        way_out = "Renew them, for example with `aws sso login`, and the next try takes the new ones."
    return ExpiredCredentials(f"Cannot {action}: {cause}. {way_out}")


def _are_temporary() -> bool:
    import boto3

    credentials = boto3.Session().get_credentials()
    return bool(credentials and (credentials.method not in _FIXED_SOURCES or credentials.token))


def _explain(error: BaseException, action: str) -> PipelineError:
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        code = error.response.get("Error", {}).get("Code", "an error")
        answer = error.response.get("ResponseMetadata", {})
        status, code = answer.get("HTTPStatusCode", 500), answer.get("HTTPHeaders", {}).get("x-minio-error-code", code)
        if code in _EXPIRED_CODES:
            return _expired(action, f"the temporary AWS credentials have expired ({code})")
        if code == "InvalidAccessKeyId" and _are_temporary():  # MinIO forgets a key when it expires.
            return _expired(action, f"the temporary AWS credentials have expired, or are wrong ({code})")
        if code == "400" and _are_temporary():  # The answer to a HEAD request has no body to name the cause.
            return _expired(action, "S3 answered 400, as it does when temporary AWS credentials have expired")
        if status >= 500 or status == 429 or code in _TRANSIENT_CODES:
            return TransientError(f"Cannot {action}: S3 answered {code}.")
        if code == "NoSuchBucket":
            return UserError(f"Cannot {action}: the bucket does not exist. Create it, or name another.")
        return UserError(
            f"Cannot {action}: S3 answered {code}. Check the URL, the credentials and the bucket's policy."
        )
    if isinstance(error, exceptions.UnauthorizedSSOTokenError | exceptions.TokenRetrievalError):
        return _expired(action, "the AWS SSO session has expired")
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return UserError(f"Cannot {action}: no AWS credentials. Set AWS_PROFILE, or the AWS_ACCESS_KEY_ID pair.")
    if isinstance(error, exceptions.ParamValidationError):
        return UserError(f"Cannot {action}: that is no valid bucket name. Write s3://BUCKET/PREFIX.")
    if isinstance(error, exceptions.ProfileNotFound):
        return UserError(f"Cannot {action}: {error}. Check AWS_PROFILE.")
    return TransientError(f"Cannot {action}: {error}")
