"""Defines the document that every reader yields."""

from collections.abc import Iterable
from typing import NamedTuple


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
