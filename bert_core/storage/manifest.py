"""`manifest.json` lists a folder's files. It is written last, so a folder that has one is whole."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from bert_core.errors import UserError
from bert_core.files import file_digest

MANIFEST = "manifest.json"
DAMAGED_MANIFEST = ".manifest.damaged"
"""A manifest gets this name when a file fails its check. It then still tells our files from the user's."""
FORMAT_VERSION = 1

Counters = dict[str, Any]
"""The figures that a stage stores in its output's manifest."""


def require_known_version(found: object, known: int, where: object) -> None:
    """Refuses a file that a later release wrote, so that it is neither misread nor rebuilt as if it were damaged."""
    if isinstance(found, int) and found > known:
        raise UserError(f"{where} has format version {found}, and this release reads up to {known}. Upgrade it.")


def stays_inside(path: str) -> str:
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError(f"the path {path!r} leaves its folder")
    return path


class FileEntry(BaseModel):
    path: Annotated[str, AfterValidator(stays_inside)]
    size: int
    sha256: str
    modified_ns: int
    etag: str | None = None
    """Only the files of a store on S3 have one."""
    stored_as: Annotated[str, AfterValidator(stays_inside)] | None = None
    """A backup keeps the file at this path if another file was already at `path`."""

    @classmethod
    def of(cls, file: Path, path: str) -> "FileEntry":
        stat = file.stat()
        return cls(path=path, size=stat.st_size, sha256=file_digest(file), modified_ns=stat.st_mtime_ns)

    @property
    def location(self) -> str:
        return self.stored_as or self.path

    def within(self, folder: str) -> "FileEntry":
        return self.model_copy(update={"path": f"{folder}/{self.path}"})

    def stamp(self, copy: Path) -> None:
        """Gives a copy the modification time in the manifest, so that later checks need not hash it."""
        os.utime(copy, ns=(self.modified_ns, self.modified_ns))

    def damage(self, file: Path, *, read: bool = False) -> str | None:
        """Says what is wrong with `file`, if anything. It is hashed only with `read`, or if its time has changed."""
        if not file.is_file():
            return f"{self.path} is missing"
        stat = file.stat()
        if stat.st_size != self.size:
            return f"{self.path} has {stat.st_size:,} bytes in place of {self.size:,}"
        if (read or stat.st_mtime_ns != self.modified_ns) and file_digest(file) != self.sha256:
            return f"{self.path} fails its SHA-256 check"
        return None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    kind: str
    version: int
    """The version of the stage that made the folder."""
    key: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    settings: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    counters: Counters = {}
    files: list[FileEntry]

    @classmethod
    def parse(cls, data: bytes, where: object) -> "Manifest":
        """Raises ValueError if `data` is no manifest."""
        fields = json.loads(data)
        if isinstance(fields, dict):
            require_known_version(fields.get("format_version"), FORMAT_VERSION, where)
        return cls.model_validate(fields)

    @classmethod
    def find(cls, file: Path) -> "Manifest | None":
        """Returns None if the file is missing or damaged."""
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            return cls.parse(file.read_bytes(), file)
        return None

    @classmethod
    def last_written(cls, folder: Path) -> "Manifest | None":
        """Returns an output's manifest without checking its files, even one that was renamed after a failed check."""
        return cls.find(folder / MANIFEST) or cls.find(folder / DAMAGED_MANIFEST)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"
