"""Reads WikiExtractor's output, where an article is `<doc id=… title=…>`, its title, its paragraphs and `</doc>`."""

import re
from collections.abc import Iterator

from corpus.readers.document import Document, join_paragraphs
from corpus.readers.files.text_file import TextFile
from corpus.readers.unescape import unescape

_OPENING = re.compile(r"<doc(\s.*)?>")
_ID = re.compile(r'\sid="([^"]*)"')
_TITLE = re.compile(r'\stitle="(.*)"')


def read(file: TextFile) -> Iterator[Document]:
    opening, opened_at, characters = "", 0, 0
    lines: list[str] = []
    for number, line in file.lines():
        if not (line := line.strip()):
            continue
        if line.startswith("<doc") and _OPENING.fullmatch(line):
            if opening:
                file.skip_record("this <doc> is never closed", opened_at)
            opening, opened_at, characters, lines = line, number, 0, []
        elif not opening:
            file.skip_record("this text stands outside any <doc> element", number)
        elif line == "</doc>":
            identifier, title = _ID.search(opening), _TITLE.search(opening)
            yield article(lines, opened_at, identifier[1] if identifier else None, title[1] if title else None)
            opening = ""
        else:
            lines.append(line)
            characters += len(line)
            file.check_record_size(characters, opened_at)
    if opening:
        file.cut_off("the file is cut off inside this <doc>", opened_at)


def article(lines: list[str], line: int, identifier: str | None, title: str | None) -> Document:
    title = title and unescape(title)
    if lines and unescape(lines[0].strip()) == title:
        lines = lines[1:]
    return Document(unescape(join_paragraphs(lines)), line, identifier, title)
