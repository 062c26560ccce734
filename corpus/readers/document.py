"""What every reader yields."""

from collections.abc import Iterable
from typing import NamedTuple


class Document(NamedTuple):
    text: str
    """Paragraphs, one on a line."""
    line: int
    """Where it starts, or its row in a file that has no lines."""
    id: str | None = None
    title: str | None = None
    """Of a wiki's article."""


def join_paragraphs(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, map(str.strip, lines)))
