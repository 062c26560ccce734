"""Defines what the readers know about a file format."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bert_core.errors import Problems
from corpus.readers.document import Document
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import Record


class Sample(NamedTuple):
    texts: list[str]
    share: float
    """The texts come from this share of the file."""


class Format(NamedTuple):
    name: str
    read: Callable[[TextFile], Iterator[Document]]
    boundary: bytes | None = None
    """If a large file can be cut between records, this pattern ends where a record starts."""
    records: Callable[[TextFile], Iterator[tuple[int, Record]]] | None = None
    """A format whose records have named fields can also yield them whole, each with its line."""
    is_web: bool = False
    """Web pages and crawls are filtered for junk and language unless the user says otherwise."""
    is_archive: bool = False
    """An archive's documents have been through the filters already, each with its own member."""
    skim: Callable[[TextFile, Problems], Iterator[int]] | None = None
    """A format that is slow to read has this quicker way to find its faults. It yields each document's rough size."""
    sample: Callable[[TextFile, int], Sample] | None = None
    """If a file's first bytes cannot be read without the rest, this reads about so many bytes of the whole file."""
