"""WikiExtractor's output: `<doc id=… title=…>`, the title again, the paragraphs, `</doc>`."""

import html
import re
from collections.abc import Iterator

from corpus.readers.document import Document, Drops, join_paragraphs
from corpus.readers.text_file import TextFile

_OPENING = re.compile(r"<doc(\s.*)?>")
_ID = re.compile(r'\sid="([^"]*)"')
_TITLE = re.compile(r'\stitle="(.*)"')


def read(file: TextFile, drops: Drops) -> Iterator[Document]:
    opening, opened_at, characters = "", 0, 0
    lines: list[str] = []
    for number, line in file.lines():
        line = line.strip()
        if line.startswith("<doc") and _OPENING.fullmatch(line):
            if opening:
                break
            opening, opened_at, characters, lines = line, number, 0, []
        elif line and not opening:
            raise file.error("this text stands outside any <doc> element. Mend or remove it.", number)
        elif line == "</doc>":
            yield _document(opening, lines, opened_at)
            opening = ""
        elif line:
            lines.append(line)
            characters += len(line)
            file.check_record_size(characters, opened_at)
    if opening:
        raise file.error("this <doc> is never closed, so the file is cut off. Extract or copy it again.", opened_at)


def _document(opening: str, lines: list[str], line_number: int) -> Document:
    identifier, title_match = _ID.search(opening), _TITLE.search(opening)
    title = html.unescape(title_match[1]) if title_match else None
    if lines and html.unescape(lines[0]) == title:
        lines = lines[1:]
    text = html.unescape(join_paragraphs(lines))
    return Document(identifier[1] if identifier else str(line_number), text, title)
