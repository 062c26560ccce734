"""Plain text. Blank lines part the documents; in a file with none, each line is a document."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from corpus.readers.document import Document, Drops, join_paragraphs
from corpus.readers.text_file import TextFile

MAX_DOCUMENT_CHARACTERS = 1 << 20
"""A longer run of lines continues as a new document, so that memory stays bounded."""


def read(file: TextFile, drops: Drops) -> Iterator[Document]:
    one_per_line = not re.search(r"\n[^\S\n]*\n", file.head.strip())
    name = PurePosixPath(file.name).name
    lines: list[str] = []
    first = characters = 0
    for number, line in file.lines():
        blank = not line.strip()
        if not blank:
            first = first if lines else number
            lines.append(line)
            characters += len(line)
        if lines and (blank or one_per_line or characters > MAX_DOCUMENT_CHARACTERS):
            yield Document(f"{name}:{first}", join_paragraphs(lines))
            lines, characters = [], 0
    if lines:
        yield Document(f"{name}:{first}", join_paragraphs(lines))
