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
    """Only a wiki's articles have titles."""


def join_paragraphs(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, map(str.strip, lines)))
