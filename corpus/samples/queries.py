"""Carries a title or a query in front of its document's text, from reading to tokenizing, for an embedder's samples.

Empty lines set it apart, since no reader leaves one in a text.
"""

from typing import NamedTuple

from corpus.readers.document import Document

AFTER_TITLE, AFTER_QUERY = "\n\n", "\n\n\n"


class Queried(NamedTuple):
    query: str
    text: str
    is_pair: bool


def with_query_in_text(document: Document) -> Document:
    if not document.title:
        return document
    separator = AFTER_QUERY if document.is_pair else AFTER_TITLE
    return document._replace(text=f"{' '.join(document.title.split())}{separator}{document.text}")


def split_query(text: str) -> Queried:
    query, separator, rest = text.partition(AFTER_TITLE)
    return Queried(query, rest.removeprefix("\n"), rest.startswith("\n")) if separator else Queried("", text, False)
