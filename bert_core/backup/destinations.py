"""The places that a backup can go to."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from boto3.exceptions import S3UploadFailedError
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from bert_core.errors import UserError
from bert_core.files import flush_to_disk, replacing
from bert_core.storage import s3
from bert_core.storage.manifest import FileEntry


class Destination(Protocol):
    """Names are relative to `url`."""

    url: str

    def check_writable(self, *, needs_delete: bool = False) -> None: ...
    def holds(self, name: str, entry: FileEntry, *, read: bool = False) -> bool:
        """Tells whether the file is there as `entry` describes it. Set `read` to hash its bytes in any case."""

    def upload(
        self, file: Path, name: str, entry: FileEntry, *, may_replace: bool = False, is_private: bool = False
    ) -> bool:
        """Returns False, and changes nothing, if the name is taken. Of several writers at once, only one gets it."""

    def download(self, name: str, file: Path) -> None: ...
    def read(self, name: str) -> bytes | None: ...
    def delete(self, name: str) -> None: ...
    def folders(self) -> list[str]: ...


def write(destination: Destination, name: str, text: str, *, may_replace: bool = True) -> bool:
    """Readers see all of the old text, or all of the new. Returns whether it was written."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "text")
        file.write_text(text, encoding="utf-8")
        return destination.upload(file, name, FileEntry.of(file, name), may_replace=may_replace)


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

    def check_writable(self, *, needs_delete: bool = False) -> None:
        with self._writing():
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()

    def holds(self, name: str, entry: FileEntry, *, read: bool = False) -> bool:
        return entry.damage(self.root / name, read=read) is None

    def upload(
        self, file: Path, name: str, entry: FileEntry, *, may_replace: bool = False, is_private: bool = False
    ) -> bool:
        target = self.root / name
        if target.exists() and not may_replace:
            return False
        with self._writing():
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), replacing(target) as temporary:
                temporary.touch(0o600 if is_private else 0o666)
                shutil.copyfile(file, temporary)
                entry.stamp(temporary)
                flush_to_disk(temporary)
                if not may_replace:  # an empty file holds the name for the moment until the rename
                    target.touch(exist_ok=False)
                return True
        return False

    def download(self, name: str, file: Path) -> None:
        source = self.root / name
        if source.is_file():
            if not os.access(source, os.R_OK):
                raise UserError(f"Cannot read {source}: it belongs to another user.")
            shutil.copyfile(source, file)

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except PermissionError as error:
            raise UserError(f"Cannot read {self.root / name}: {error.strerror}.") from None

    def delete(self, name: str) -> None:
        with self._writing():
            (self.root / name).unlink(missing_ok=True)
        with suppress(OSError):  # up to the first folder that holds more
            for folder in Path(name).parents[:-1]:
                (self.root / folder).rmdir()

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
        with s3.explained(f"read {self.url}"), _absent_is_fine():  # without the right to list, S3 answers 403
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
        """The bucket's policy decides who reads a file, so `is_private` changes nothing."""
        arguments = (str(file), self.bucket, self.prefix + name, {"Metadata": {"sha256": entry.sha256}})
        with s3.explained(f"write to {self.url}"):
            if not may_replace:
                with _absent_is_fine():  # this saves a transfer, and protects on stores that ignore the condition
                    s3.client().head_object(Bucket=self.bucket, Key=self.prefix + name)
                    return False
            try:
                s3.client(only_creates=not may_replace).upload_file(*arguments, Config=self.TRANSFER)
            except S3UploadFailedError as error:
                if _code_of(error.__context__) == "PreconditionFailed":
                    return False
                if _code_of(error.__context__) != "NotImplemented":
                    raise
                s3.client().upload_file(*arguments, Config=self.TRANSFER)  # this store has no conditional writes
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
            pages = (
                s3.client()
                .get_paginator("list_objects_v2")
                .paginate(Bucket=self.bucket, Prefix=self.prefix, Delimiter="/")
            )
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
