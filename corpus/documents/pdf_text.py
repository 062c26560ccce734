"""Reads a PDF's printed lines with PDFium, each with its place on the page."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import closing
from ctypes import c_double
from functools import cache
from typing import Any, NamedTuple

from corpus.documents import UnreadableDocument
from corpus.documents.pdf_paragraphs import Line, paragraphs_of, without_running_heads

_HYPHEN = "\ufffe"
"""PDFium gives this character, and no line break, for a hyphen at the end of a line."""
_LINE = re.compile(rf"[^\s{_HYPHEN}](?:[^\r\n{_HYPHEN}]*[^\s{_HYPHEN}])?{_HYPHEN}?")
_NO_LETTER = re.compile("[\0-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd\uffff]")
"""A font that does not say which letters its shapes stand for gives these."""
_TWO_UTF16_UNITS = re.compile("[\U00010000-\U0010ffff]")
_SPACES = re.compile(r"\s+")
_PRINTED_FORMS = {
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (*range(0x2F00, 0x2FD6), *range(0xFB00, 0xFE00), *range(0xFE70, 0xFEFD))
}
"""Fonts give Chinese radicals, ligatures and the joined forms of Arabic in place of the ordinary letters."""


class PdfText(NamedTuple):
    paragraphs: list[str]
    running_heads: list[str]
    pages_without_text: int
    share_of_pages: float
    """This share of the file's pages was read."""


def read(data: bytes, most_pages: int | None = None) -> PdfText:
    import pypdfium2

    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            pages = [_lines(pdf[number], number) for number in range(len(pdf))[:most_pages]]
            share = len(pages) / max(1, len(pdf))
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise UnreadableDocument("the PDF is encrypted. Save a copy that needs no password.") from None
        raise UnreadableDocument("the PDF is damaged. Fetch it again, or move it out of the corpus.") from None
    lines, running_heads = without_running_heads(pages)
    return PdfText(paragraphs_of(lines), running_heads, pages.count([]), share)


class _Place(NamedTuple):
    """A character's place is measured along its own line, so that a turned page needs no other rules."""

    along: float
    down: float
    size: float


def _lines(page: Any, number: int) -> list[Line]:
    """Returns no lines for a page whose text is mostly unreadable."""
    with closing(page), closing(page.get_textpage()) as characters:
        text = characters.get_text_range(errors="replace").replace("\x02", _HYPHEN)
        if 4 * len(_NO_LETTER.findall(text)) > len("".join(text.split())):
            return []
        doubles = [match.start() for match in _TWO_UTF16_UNITS.finditer(text)]

        @cache
        def place(position: int) -> _Place:
            return _place(characters.raw, position + bisect_left(doubles, position))

        lines = []
        for start, end in (span for match in _LINE.finditer(text) for span in _rows(text, *match.span(), place)):
            if words := _NO_LETTER.sub("", text[start:end]).replace(_HYPHEN, "-").translate(_PRINTED_FORMS).split():
                places = [place(start), place((start + end) // 2), place(end - 1)]
                lines.append(_line(" ".join(words), number, places))
        return lines


def _rows(text: str, start: int, end: int, place: Callable[[int], _Place]) -> Iterator[tuple[int, int]]:
    """Splits what PDFium gives as one line, since it now and then puts a space between two rows of print."""
    if place(end - 1).down - place(start).down > place(start).size:
        for space in _SPACES.finditer(text, start, end):
            if place(space.end()).down - place(start).down > place(start).size:
                yield start, space.start()
                start = space.end()
    yield start, end


def _place(characters: Any, position: int) -> _Place:
    from pypdfium2 import raw

    index = raw.FPDFText_GetCharIndexFromTextIndex(characters, position)
    x, y, matrix = c_double(), c_double(), raw.FS_MATRIX()
    raw.FPDFText_GetCharOrigin(characters, index, x, y)
    raw.FPDFText_GetMatrix(characters, index, matrix)
    angle = math.atan2(matrix.b, matrix.a)
    size = abs(raw.FPDFText_GetFontSize(characters, index)) * math.hypot(matrix.c, matrix.d)
    cos, sin = math.cos(angle), math.sin(angle)
    place = x.value * cos + y.value * sin, x.value * sin - y.value * cos, size
    return _Place(*place) if math.isfinite(sum(place)) else _Place(0, 0, 0)


def _line(text: str, page: int, places: list[_Place]) -> Line:
    """Takes the middle of three values, since any one character may be a footnote's mark or an added space."""
    alongs, downs, sizes = map(sorted, zip(*places, strict=True))
    start, end = alongs[0], alongs[-1] + sizes[1] / 2
    if any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in text[:: 1 + len(text) // 4]):
        start, end = -end, -start  # A right-to-left line is mirrored.
    return Line(text, page, start, end, downs[1], sizes[1])
