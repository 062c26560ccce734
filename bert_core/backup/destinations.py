"""The places that a backup can go to."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

from bert_core import s3
from bert_core.errors import UserError
from bert_core.files import replacing
from bert_core.manifest import FileEntry


class Destination(Protocol):
    """Names are relative to `url`."""

    url: str

    def check_writable(self) -> None: ...
    def holds(self, name: str, entry: FileEntry) -> bool: ...
    def upload(self, file: Path, name: str, entry: FileEntry) -> None: ...
    def download(self, name: str, file: Path) -> None: ...
    def read(self, name: str) -> bytes | None: ...
    def delete(self, name: str) -> None: ...
    def folders(self) -> list[str]: ...


def write(destination: Destination, name: str, text: str) -> None:
    """Readers see all of the old text, or all of the new."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "text")
        file.write_text(text, encoding="utf-8")
        destination.upload(file, name, FileEntry.of(file, name))


def open_destination(url: str) -> Destination:
    if s3.is_url(url):
        return Bucket(url)
    if "://" in url and not url.startswith("file://"):
        raise UserError(f"Cannot keep backups at {url}. Give s3://BUCKET/PREFIX or a folder.")
    return Folder(Path(url.removeprefix("file://")).expanduser().absolute())


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def check_writable(self) -> None:
        with self._writing():
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()

    def holds(self, name: str, entry: FileEntry) -> bool:
        return entry.damage(self.root / name) is None

    def upload(self, file: Path, name: str, entry: FileEntry) -> None:
        with self._writing(), replacing(self.root / name) as temporary:
            shutil.copyfile(file, temporary)
            entry.stamp(temporary)

    def download(self, name: str, file: Path) -> None:
        with suppress(FileNotFoundError):
            shutil.copyfile(self.root / name, file)

    def read(self, name: str) -> bytes | None:
        return (self.root / name).read_bytes() if (self.root / name).is_file() else None

    def delete(self, name: str) -> None:
        with self._writing():
            (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # unless it holds more
            (self.root / name).parent.rmdir()

    def folders(self) -> list[str]:
        return [path.name for path in self.root.glob("*") if path.is_dir()]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write to {self.url}: {error.strerror}. Name another with --backup.") from None


class Bucket:
    TRANSFER = TransferConfig(multipart_threshold=16 << 20, multipart_chunksize=16 << 20, max_concurrency=8)

    def __init__(self, url: str) -> None:
        self.bucket, _, prefix = url[len("s3://") :].partition("/")
        self.prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.url = f"s3://{self.bucket}/{self.prefix}".rstrip("/")
        with s3.explained(f"reach {self.url}"):
            self.client = boto3.Session().client("s3", config=Config(**s3.client_options()))

    def check_writable(self) -> None:
        key = f"{self.prefix}.write-check-{uuid.uuid4().hex}"
        with s3.explained(f"write to {self.url}"):
            self.client.put_object(Bucket=self.bucket, Key=key, Body=b"")
            with suppress(ClientError):  # a backup needs no right to delete
                self.client.delete_object(Bucket=self.bucket, Key=key)
        with s3.explained(f"read {self.url}"), _absent_is_fine():  # without the right to list, S3 answers 403
            self.client.head_object(Bucket=self.bucket, Key=f"{key}-absent")

    def holds(self, name: str, entry: FileEntry) -> bool:
        with s3.explained(f"read {self.url}"), _absent_is_fine():
            head = self.client.head_object(Bucket=self.bucket, Key=self.prefix + name)
            metadata = {key.lower(): value for key, value in head["Metadata"].items()}
            return head["ContentLength"] == entry.size and metadata.get("sha256") == entry.sha256
        return False

    def upload(self, file: Path, name: str, entry: FileEntry) -> None:
        with s3.explained(f"write to {self.url}"):
            metadata = {"Metadata": {"sha256": entry.sha256}}
            self.client.upload_file(str(file), self.bucket, self.prefix + name, metadata, Config=self.TRANSFER)

    def download(self, name: str, file: Path) -> None:
        with s3.explained(f"read {self.url}"), _absent_is_fine():
            self.client.download_file(self.bucket, self.prefix + name, str(file), Config=self.TRANSFER)

    def read(self, name: str) -> bytes | None:
        with s3.explained(f"read {self.url}"), _absent_is_fine():
            return self.client.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read()
        return None

    def delete(self, name: str) -> None:
        with s3.explained(f"delete in {self.url}"):
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + name)

    def folders(self) -> list[str]:
        with s3.explained(f"list {self.url}"):
            pages = self.client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self.prefix, Delimiter="/"
            )
            prefixes = [found["Prefix"] for page in pages for found in page.get("CommonPrefixes", [])]
        return [prefix.removeprefix(self.prefix).rstrip("/") for prefix in prefixes]


@contextmanager
def _absent_is_fine() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in ("404", "NoSuchKey"):
            raise
