"""Defines what a backup needs of its destination, and implements that for a folder."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from bert_core.errors import UserError
from bert_core.files import flush_to_disk, replacing
from bert_core.storage import s3
from bert_core.storage.manifest import FileEntry


class Destination(Protocol):
    """A folder or an S3 prefix that holds backups. The names of files are relative to `url`."""

    url: str

    def check_writable(self, *, needs_delete: bool = False) -> None: ...
    def holds(self, name: str, entry: FileEntry, *, read: bool = False) -> bool:
        """Tells whether the file is there as `entry` describes it. Set `read` to hash its bytes in any case."""

    def upload(
        self, file: Path, name: str, entry: FileEntry, *, may_replace: bool = False, is_private: bool = False
    ) -> bool:
        """Copies the file. Unless `may_replace` is set, it returns False if the name is taken, even in a race."""

    def download(self, name: str, file: Path) -> None:
        """Copies the file if it is there, and does nothing if it is not."""

    def read(self, name: str) -> bytes | None: ...
    def delete(self, name: str) -> None: ...
    def folders(self) -> list[str]: ...


def write(destination: Destination, name: str, text: str, *, may_replace: bool = True) -> bool:
    """Writes a text file atomically, and returns whether it was written."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "text")
        file.write_text(text, encoding="utf-8")
        return destination.upload(file, name, FileEntry.of(file, name), may_replace=may_replace)


def open_destination(url: str) -> Destination:
    if s3.is_url(url):
        from bert_core.backup.bucket import Bucket  # boto3 is slow to import.

        return Bucket(url)
    if "://" in url and not url.startswith("file://"):
        raise UserError(f"Cannot keep backups at {url}. Give s3://BUCKET/PREFIX or a folder.")
    return Folder(Path(url.removeprefix("file://")).expanduser().absolute())


class Folder:
    """Implements `Destination` for a folder on a local or network disk."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def check_writable(self, *, needs_delete: bool = False) -> None:
        with self._writing():
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()

    def holds(self, name: str, entry: FileEntry, *, read: bool = False) -> bool:
        # Two writers' reports can have the same size and time, and small files are cheap to hash.
        return entry.damage(self.root / name, read=read or entry.size < 1 << 20) is None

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
                if not may_replace:  # An empty file reserves the name until the rename.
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
        with suppress(OSError):  # This removes the parent folders that are now empty.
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
