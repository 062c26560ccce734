"""Takes S3's credentials from a Prefect block.

They go into this process's environment, where boto3, s3fs and every child process find them. The block is read as a
plain document, so prefect-aws need not be installed.
"""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from bert_core.errors import PipelineError, TransientError, UserError
from bert_core.storage import s3

_VARIABLES = {
    "aws_access_key_id": "AWS_ACCESS_KEY_ID",
    "aws_secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "aws_session_token": "AWS_SESSION_TOKEN",
    "minio_root_user": "AWS_ACCESS_KEY_ID",
    "minio_root_password": "AWS_SECRET_ACCESS_KEY",
    "profile_name": "AWS_PROFILE",
    "region_name": "AWS_DEFAULT_REGION",
    "endpoint_url": "AWS_ENDPOINT_URL_S3",
    "verify": "AWS_CA_BUNDLE",
    "verify_cert_path": "AWS_CA_BUNDLE",
}
"""This gives the environment variable for each of prefect-aws's fields."""
_IDENTITY = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN", "AWS_PROFILE")
"""A block replaces all these variables, since the key of one identity does not work with the token of another."""
_one_block_at_a_time = threading.RLock()


@contextmanager
def credentials_from(block: str | None) -> Iterator[None]:
    """Uses the block `TYPE/NAME` inside the `with` statement, and reads it again whenever its credentials expire."""
    if not block:
        yield
        return

    def load() -> None:
        _set(dict.fromkeys(_IDENTITY) | _variables_of(block, _read(block)))

    def renew() -> None:
        with suppress(PipelineError):  # If the block cannot be read, S3's own refusal is reported.
            load()

    with _one_block_at_a_time:
        before = {name: os.environ.get(name) for name in (*_IDENTITY, *_VARIABLES.values())}
        load()
        s3.renewals.append(renew)
        try:
            yield
        finally:
            s3.renewals.remove(renew)
            _set(before)


def _read(block: str) -> dict[str, Any]:
    kind, _, name = block.partition("/")
    try:
        with get_client(sync_client=True) as client:
            return dict(client.read_block_document_by_name(name, kind, include_secrets=True).data)
    except ObjectNotFound:
        raise UserError(
            f"The Prefect server has no block {block}. Create it there, or name another in credentials_block."
        ) from None
    except httpx.HTTPError as error:
        raise TransientError(f"Cannot read the block {block} from the Prefect server: {error}") from None


def _variables_of(block: str, fields: Any) -> dict[str, str]:
    """Returns the block's fields as environment variables. No error message may quote one of their values."""
    if block.startswith("secret/"):
        fields = fields.get("value")
        with suppress(TypeError, ValueError):
            fields = json.loads(fields)
    fields = {name.lower(): value for name, value in fields.items()} if isinstance(fields, dict) else {}
    fields |= fields.get("aws_client_parameters") or {}
    if fields.get("assume_role_arn"):
        raise UserError(f"The block {block} assumes a role. Put the role into an AWS profile, and name that profile.")
    variables = {
        _VARIABLES[name]: value
        for name, value in fields.items()
        if name in _VARIABLES and value and isinstance(value, str)
    }
    keys = variables.keys() & {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
    if len(keys) == 1 or not (keys or "AWS_PROFILE" in variables):
        raise UserError(
            f"The block {block} holds no credentials. It needs aws_access_key_id and aws_secret_access_key, or "
            "profile_name. A Secret holds them as a JSON object."
        )
    return variables


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
