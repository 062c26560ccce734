"""Recognises a file's format by its content. A new format is a case in `format_of`."""

from functools import partial

from corpus.readers import csv_table, json_records, mediawiki, plain_text, wikiextractor
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format

_OTHER_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or an Office document. Unpack it, or save it as CSV or text",
    b"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV or text",
    b"%PDF": "a PDF. Extract its text first",
    b"\x89HDF": "HDF5, and not text",
}


def format_of(file: TextFile) -> Format:
    if file.is_parquet:
        from corpus.readers import parquet  # It imports pyarrow, which is slow.

        return Format("Parquet", parquet.read, records=parquet.records)
    for magic, kind in _OTHER_FORMATS.items():
        if file.first_bytes.startswith(magic) and not file.piece.start:
            raise file.error(f"this is {kind}.")
    if file.starts_with(r"(<\?xml[^>]*>\s*)?(<!DOCTYPE mediawiki|<mediawiki)"):
        return Format("MediaWiki XML", mediawiki.read, rb"</page>\s*(?=<page>)")
    if file.starts_with(r"<doc[\s>]"):
        return Format("WikiExtractor", wikiextractor.read, rb"\n(?=<doc )")
    if json_format := json_records.find_format(file):
        return json_format
    if file.options.suffix in ("md", "markdown") and file.options.text_documents in (None, "file"):
        return Format("Markdown", plain_text.read_markdown)
    if file.starts_with(r"<!doctype html|<html|<\?xml"):
        raise file.error("this is an HTML page, or XML that is not MediaWiki's. Extract its text first.")
    if file.starts_with(r'[^\n]*\n\s*\[\s*\{\s*"') and not file.options.text_documents:
        raise file.error("a line that is not JSON stands before the JSON array. Remove it.")
    if plain_text.is_lddl_source(file):
        return Format("LDDL source", plain_text.read_lddl_source, rb"\n")
    if layout := csv_table.find_layout(file):
        read, records = partial(csv_table.read, layout=layout), partial(csv_table.records, layout=layout)
        return Format("table", read, records=records)
    unit = plain_text.document_unit(file)
    return Format(f"text, by {unit}", plain_text.read, {"lines": rb"\n", "blocks": rb"\n[ \t\r]*\n"}.get(unit))
