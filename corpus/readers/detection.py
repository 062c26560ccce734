"""Recognises a file's format by its content. A new format is a case in `format_of`."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from weakref import WeakKeyDictionary

from bert_core.errors import Problems
from corpus.readers import csv_table, html, json_records, mediawiki, other_formats, plain_text, wikiextractor
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format
from corpus.readers.pdf import PDF
from corpus.readers.warc import WARC, is_warc

_START_BYTES = 1 << 15
_PDF_HEADER = re.compile(r"\s*%PDF-|.{0,1024}?%PDF-\d\.\d\s+%[\x80-\xff]{4}", re.DOTALL)
"""Readers of PDF allow other bytes before the header. It then takes the binary mark to tell the file from prose."""
_ARROW_STREAM = b"\xff\xff\xff\xff"
_known = WeakKeyDictionary[TextFile, Format]()
"""Each open file's format is remembered here, since recognising a small file costs as much as reading it."""


def format_of(file: TextFile) -> Format:
    if file not in _known:
        _known[file] = (None if file.piece.start else _format_of_bytes(file)) or _format_of_text(file)
    return _known[file]


def _format_of_bytes(file: TextFile) -> Format | None:
    """Recognises the formats whose readers take the bytes. It decodes nothing, which would use those bytes up."""
    from corpus.readers.archives import reading as archives  # An archive's members are recognised by this module.

    data = file.first_bytes
    # These two import pyarrow, which is slow.
    if file.is_parquet:
        from corpus.readers.parquet import PARQUET

        return PARQUET
    if data.startswith(b"ARROW1\0\0") or (data.startswith(_ARROW_STREAM) and data[7:8] == b"\0"):
        from corpus.readers.arrow import ARROW

        return ARROW
    if archive := archives.find_format(file):
        return archive
    start = data[:_START_BYTES].removeprefix(codecs.BOM_UTF8).decode("latin-1")
    if _PDF_HEADER.match(start):
        return PDF
    if is_warc(data):
        return WARC
    other_formats.refuse_by_signature(file, start)
    other_formats.refuse_binary(file)
    return None if _is_markdown(file) else html.find_page(file, start, is_decoded=False)


def _format_of_text(file: TextFile) -> Format:
    if file.starts_with(rf"{html.PROLOGUE}(<!DOCTYPE mediawiki|<mediawiki)"):
        return Format("MediaWiki XML", mediawiki.read, rb"</page>\s*(?=<page>)")
    if file.starts_with(r"<doc[\s>]"):
        return Format("WikiExtractor", wikiextractor.read, rb"\n(?=<doc )")
    other_formats.refuse_by_signature(file, file.head)
    if json_format := json_records.find_format(file):
        return json_format
    if _is_markdown(file):
        return Format("Markdown", plain_text.read_markdown, skim=_skim_whole_text)
    if page := html.find_page(file, file.head, is_decoded=True) or html.find_fragment(file):
        return page
    other_formats.refuse_markup(file)
    if file.starts_with(r'[^\n]*\n\s*\[\s*\{\s*"') and not file.options.text_documents:
        raise file.error("a line that is not JSON stands before the JSON array. Remove it.")
    if plain_text.is_lddl_source(file):
        return Format("LDDL source", plain_text.read_lddl_source, rb"\n")
    if layout := csv_table.find_layout(file):
        read, records = partial(csv_table.read, layout=layout), partial(csv_table.records, layout=layout)
        return Format("table", read, records=records)
    unit = plain_text.document_unit(file)
    return Format(f"text, by {unit}", plain_text.read, {"lines": rb"\n", "blocks": rb"\n[ \t\r]*\n"}.get(unit))


def _is_markdown(file: TextFile) -> bool:
    return file.options.suffix in ("md", "markdown") and file.options.text_documents in (None, "file")


def _skim_whole_text(file: TextFile, problems: Problems) -> Iterator[int]:
    yield sum(map(len, file.chunks()))
