"""Defines the document that every reader yields."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_DOCUMENT_CHARACTERS = 1 << 20
"""Longer text continues as a new document, so that memory stays bounded."""


class Document(NamedTuple):
    text: str
    """Each paragraph is one line."""
    line: int
    """The document starts at this line, or is this row of a file that has no lines."""
    id: str | None = None
    title: str | None = None
    """A wiki's articles have titles. Records have them only if the options ask for queries."""
    is_pair: bool = False
    """If this is true, the title is a query that the user gave, and the text answers it."""


def join_paragraphs(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, map(str.strip, lines)))


def documents_of_paragraphs(paragraphs: Iterable[str], file_name: str) -> Iterator[Document]:
    """Yields one document, or several for a long book. With no text, the title tells which file was dropped."""
    kept: list[str] = []
    first, characters = 1, 0
    for paragraph in filter(None, map(str.strip, paragraphs)):
        if characters > MAX_DOCUMENT_CHARACTERS:
            yield Document("\n".join(kept), first)
            first, kept, characters = first + len(kept), [], 0
        kept.append(paragraph)
        characters += len(paragraph)
    yield Document("\n".join(kept), first, title=None if kept else file_name)
