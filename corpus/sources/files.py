"""A corpus file before and after it is fetched."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from bert_core.files import json_digest
from corpus.filters.drops import Drops
from corpus.readers import read_documents
from corpus.readers.document import Document
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions


class Checksum(BaseModel):
    algorithm: Literal["sha256", "sha1", "md5"]
    digest: str


class SourceFile(BaseModel):
    """A file as its source describes it."""

    transport: Literal["local", "http", "s3", "python"]
    location: str
    size: int | None = None
    checksum: Checksum | None = None
    revision: str | None = None
    """An ETag or a time, for a file with no published checksum."""
    weight: float = 1.0
    among_many: bool = False

    @property
    def identity(self) -> str:
        """Changes when the content does. With a checksum it is the same on every mirror and under every path."""
        if self.checksum:
            return self.checksum.digest
        return json_digest([self.location, self.size, self.revision])


class CorpusFile(BaseModel):
    """A file on this machine, ready to be read."""

    name: str
    path: Path
    digest: str
    """Its SHA-256; for a file fetched only in part, its source's identity."""
    size: int
    options: ReadOptions = ReadOptions()
    weight: float = 1.0
    max_documents: int | None = None
    key: str | None = None
    """In the store, if it was fetched."""

    @classmethod
    def local(cls, path: Path, digest: str, **fields: Any) -> Self:
        return cls(name=str(path), path=path, digest=digest, size=path.stat().st_size, **fields)

    def documents(self, drops: Drops) -> Iterator[Document]:
        with self.path.open("rb") as stream:
            yield from islice(read_documents(TextFile(stream, self.name, self.options, drops)), self.max_documents)
