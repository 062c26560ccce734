"""Describes a corpus file, before it is fetched and afterwards."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, computed_field

from bert_core.cluster.inputs import Input
from bert_core.errors import UserError
from bert_core.files import json_digest
from bert_core.storage.store import Store
from corpus.filters.drops import Drops
from corpus.readers import read_documents
from corpus.readers.detection import format_of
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
    """For a file with no published checksum, this is its ETag or the time of its last change."""
    weight: float = 1.0
    among_many: bool = False

    @property
    def identity(self) -> str:
        """The identity changes with the content. Given a checksum, it is the same on every mirror and path."""
        if self.checksum:
            return self.checksum.digest
        return json_digest([self.location, self.size, self.revision])


class CorpusFile(BaseModel):
    """A file that is ready to be read: the user's own, or a download in the store."""

    name: str
    content: Input
    digest: str
    """This is the file's SHA-256, or its source's identity if only its first documents were fetched."""
    size: int
    options: ReadOptions = ReadOptions()
    weight: float = 1.0
    max_documents: int | None = None

    @classmethod
    def local(cls, path: Path, digest: str, **fields: Any) -> Self:
        content = Input(path=path, digest=digest)
        return cls(name=str(path), content=content, digest=digest, size=path.stat().st_size, **fields)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def key(self) -> str | None:
        """A download has this key in the store. The user's own file has none."""
        return self.content.output.name if self.content.output else None

    def finding_queries(self) -> Self:
        """Returns the file as an embedder reads it, with titles and pairs."""
        return self.model_copy(update={"options": self.options.model_copy(update={"finds_queries": True})})

    def without_unused_languages(self, store: Store) -> Self:
        """Leaves the wanted languages out of the options, and so out of keys, if no filter will ask for them."""
        if not self.options.languages or self.options.filter_language:
            return self
        from corpus.formats.shard_files import Candidate  # It imports pyarrow, which is slow.

        candidate = Candidate(self.name, store.nearest(self.content.path), self.size)
        with candidate.open() as stream, suppress(UserError):  # Reading the file reports what is wrong with it.
            kind = format_of(TextFile(stream, self.name, self.options))
            if not (kind.is_web or kind.is_archive):  # An archive may hold web pages.
                return self.model_copy(update={"options": self.options.model_copy(update={"languages": ()})})
        return self

    def documents(self, drops: Drops) -> Iterator[Document]:
        with self.content.path.open("rb") as stream:
            yield from islice(read_documents(TextFile(stream, self.name, self.options, drops)), self.max_documents)
