"""Files become documents. The format and the compression are told by content."""

import re
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO

from bert_core.errors import UserError
from corpus.readers import jsonl, mediawiki, plain, wikiextractor
from corpus.readers.document import Document, Drops
from corpus.readers.text_file import TextFile

Reader = Callable[[TextFile, Drops], Iterator[Document]]

_READERS: list[tuple[str, Reader]] = [
    (r"(<\?xml[^>]*>\s*)?(<!DOCTYPE mediawiki|<mediawiki)", mediawiki.read),
    (r"<doc[\s>]", wikiextractor.read),
    (r'\{\s*["}]', jsonl.read),
]
_NOT_READ = {
    r"<!doctype html|<html": "an HTML page",
    r"<\?xml": "XML that is not MediaWiki's",
    r'\[\s*[{"]': "a JSON array",
}
_TABLE_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)


def read_documents(stream: BinaryIO, name: str, text_field: str, drops: Drops) -> Generator[Document, None, None]:
    """Streams the documents that have text, and counts the rest in `drops` by reason."""
    file = TextFile(stream, name, text_field)
    for document in _choose_reader(file)(file, drops):
        if document.text:
            yield document
        else:
            drops["no text"] += 1


def _choose_reader(file: TextFile) -> Reader:
    start = file.head.lstrip()
    for pattern, reader in _READERS:
        if re.match(pattern, start):
            return reader
    kinds = [kind for pattern, kind in _NOT_READ.items() if re.match(pattern, start, re.IGNORECASE)]
    if kinds or _TABLE_NAME.search(file.name):
        raise UserError(
            f"{file.name} is {kinds[0] if kinds else 'a table'}, which cannot be a corpus. "
            "Give MediaWiki XML, WikiExtractor files, plain text, or JSON Lines with a 'text' field."
        )
    return plain.read
