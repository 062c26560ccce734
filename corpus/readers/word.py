"""Reads a Word document (.docx) as one document."""

import zipfile
from collections.abc import Iterator

from corpus.documents import word_text
from corpus.readers.document import Document, documents_of_paragraphs
from corpus.readers.files.text_file import TextFile
from corpus.readers.parsing import parse, require_parsers

MAX_BYTES = 512 << 20


def is_word(archive: zipfile.ZipFile) -> bool:
    names = archive.namelist()
    return "[Content_Types].xml" in names and any(name.startswith("word/document") for name in names)


def read(file: TextFile, archive: zipfile.ZipFile) -> Iterator[Document]:
    return documents_of_paragraphs(parse(file, word_text.paragraphs, _content(file, archive)), file.name)


def skim(file: TextFile, archive: zipfile.ZipFile) -> Iterator[int]:
    parse(file, word_text.require_whole, content := _content(file, archive))
    yield len(content)


def _content(file: TextFile, archive: zipfile.ZipFile) -> bytes:
    require_parsers(file, "Word")
    assert archive.fp
    archive.fp.seek(0)
    if len(content := archive.fp.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise file.error(f"a Word document may have {MAX_BYTES >> 20} MiB at most. Split it.")
    return content
