"""Keeps backups under a prefix in an S3 bucket."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from bert_core.errors import UserError
from bert_core.storage import s3
from bert_core.storage.manifest import FileEntry


class Bucket:
    """Implements `Destination`. Each object has its SHA-256 in its metadata."""

    TRANSFER = TransferConfig(multipart_threshold=16 << 20, multipart_chunksize=16 << 20, max_concurrency=8)

    def __init__(self, url: str) -> None:
        self.bucket, _, prefix = url[len("s3://") :].partition("/")
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.url = f"s3://{self.bucket}/{self.prefix}".rstrip("/")
        with s3.explained(f"reach {self.url}"):
            s3.client()

    def check_writable(self, *, needs_delete: bool = False) -> None:
        key = f"{self.prefix}.write-check-{uuid.uuid4().hex}"
        with s3.explained(f"write to {self.url}"):
            s3.client().put_object(Bucket=self.bucket, Key=key, Body=b"")
        try:
            self.delete(key.removeprefix(self.prefix))
        except UserError:
            if needs_delete:
                raise UserError(
                    f"Cannot delete in {self.url}, as a store must. Allow s3:DeleteObject there in the policy."
                ) from None
        with s3.explained(f"read {self.url}"), _absent_is_fine():  # Without the right to list, S3 answers 403.
            s3.client().head_object(Bucket=self.bucket, Key=f"{key}-absent")

    def holds(self, name: str, entry: FileEntry, *, read: bool = False) -> bool:
        with s3.explained(f"read {self.url}"), _absent_is_fine():
            if read:
                body = s3.client().get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"]
                digest = hashlib.sha256()
                for chunk in body.iter_chunks(1 << 20):
                    digest.update(chunk)
                return digest.hexdigest() == entry.sha256
            head = s3.client().head_object(Bucket=self.bucket, Key=self.prefix + name)
            metadata = {key.lower(): value for key, value in head["Metadata"].items()}
            return (head["ContentLength"], metadata.get("sha256")) == (entry.size, entry.sha256)
        return False

    def upload(
        self, file: Path, name: str, entry: FileEntry, *, may_replace: bool = False, is_private: bool = False
    ) -> bool:
        """Ignores `is_private`, because the bucket's policy decides who may read a file."""
        arguments = (str(file), self.bucket, self.prefix + name, {"Metadata": {"sha256": entry.sha256}})
        with s3.explained(f"write to {self.url}"):
            if not may_replace:
                with _absent_is_fine():  # This saves a transfer, and guards stores that ignore the condition.
                    s3.client().head_object(Bucket=self.bucket, Key=self.prefix + name)
                    return False
            try:
                s3.client(only_creates=not may_replace).upload_file(*arguments, Config=self.TRANSFER)
            except S3UploadFailedError as error:
                if _code_of(error.__context__) == "PreconditionFailed":
                    return False
                if _code_of(error.__context__) != "NotImplemented":
                    raise
                s3.client().upload_file(*arguments, Config=self.TRANSFER)  # This store has no conditional writes.
        return True

    def download(self, name: str, file: Path) -> None:
        with s3.explained(f"read {self.url}"), _absent_is_fine():
            s3.client().download_file(self.bucket, self.prefix + name, str(file), Config=self.TRANSFER)

    def read(self, name: str) -> bytes | None:
        with s3.explained(f"read {self.url}"), _absent_is_fine():
            return bytes(s3.client().get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read())
        return None

    def delete(self, name: str) -> None:
        with s3.explained(f"delete in {self.url}"):
            s3.client().delete_object(Bucket=self.bucket, Key=self.prefix + name)

    def folders(self) -> list[str]:
        with s3.explained(f"list {self.url}"):
            paginator = s3.client().get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self.bucket, Prefix=self.prefix, Delimiter="/")
            prefixes = [found["Prefix"] for page in pages for found in page.get("CommonPrefixes", [])]
        return [prefix.removeprefix(self.prefix).rstrip("/") for prefix in prefixes]


def _code_of(error: BaseException | None) -> str | None:
    return error.response["Error"]["Code"] if isinstance(error, ClientError) else None


@contextmanager
def _absent_is_fine() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if _code_of(error) not in ("404", "NoSuchKey"):
            raise
