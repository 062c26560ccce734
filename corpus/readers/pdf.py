"""Reads a PDF as one document. Scanned pages have no text, and are counted."""

import re
from collections.abc import Iterator

from bert_core.errors import Problems
from corpus.documents import pdf_text
from corpus.readers.document import Document, documents_of_paragraphs
from corpus.readers.files.byte_streams import all_bytes
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format, Sample
from corpus.readers.parsing import parse, require_parsers

MAX_BYTES = 512 << 20
SAMPLE_PAGES = 30
RUNNING_HEADS, SCANNED_PAGES = "lines: a PDF's running head or page number", "pages: no text, as in a scan"
_ARABIC_WORDS = re.compile("[\u0620-\u064a][\u0620-\u06ff ]{20}")
_NOTHING = pdf_text.PdfText([], [], 0, 0)


def read(file: TextFile) -> Iterator[Document]:
    found = _parsed(file, None)
    for head in found.running_heads:
        file.drops.add(RUNNING_HEADS, head)
    if found.pages_without_text:
        file.drops.add(SCANNED_PAGES, file.name, found.pages_without_text)
    if any(map(_ARABIC_WORDS.search, found.paragraphs)):
        notice = "read although a PDF's Arabic letters may be out of order; `bert-pipeline extract` shows the text"
        file.guess(notice)
    return documents_of_paragraphs(found.paragraphs, file.name)


def _skim(file: TextFile, problems: Problems) -> Iterator[int]:
    _parsed(file, 0)
    yield len(file.first_bytes)


def _sample(file: TextFile, limit: int) -> Sample:
    found = _parsed(file, SAMPLE_PAGES)
    return Sample(["\n".join(found.paragraphs)] if found.paragraphs else [], found.share_of_pages)


def _parsed(file: TextFile, most_pages: int | None) -> pdf_text.PdfText:
    require_parsers(file, "PDF")
    data = all_bytes(file, MAX_BYTES, "a PDF")
    # PDFium would silently give the pages that happen to be whole. A file made for the web has a first mark early on.
    if data.rfind(b"%%EOF") < len(data.rstrip(b"\0")) - 4096 or b"%%EOF" not in data:
        file.cut_off("the PDF is cut off")
        return _NOTHING
    return parse(file, pdf_text.read, data, most_pages)


PDF = Format("PDF", read, skim=_skim, sample=_sample)
