"""A corpus file before and after it is fetched."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from bert_core.files import json_digest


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
    sha256: str
    size: int
    max_documents: int | None = None
    stored: bool = False
    """Whether the file is ours, in the store, or the user's own."""
