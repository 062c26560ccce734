"""Reads documents from files. The format is recognised by content, and a new one is a case in `format_of`."""

import re
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import NamedTuple

from corpus.readers import csv_table, json_records, mediawiki, plain_text, wikiextractor
from corpus.readers.document import Document
from corpus.readers.files.decoding import BAD_BYTES, UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import Record, normal_name


class Format(NamedTuple):
    name: str
    read: Callable[[TextFile], Iterator[Document]]
    boundary: bytes | None = None
    """If a large file can be cut between records, this pattern ends where a record starts."""
    records: Callable[[TextFile], Iterator[tuple[int, Record]]] | None = None
    """A format whose records have named fields can also yield them whole, each with its line."""


def format_of(file: TextFile) -> Format:
    def starts_with(pattern: str) -> bool:
        return bool(re.match(rf"\s*(?:{pattern})", file.head, re.IGNORECASE))

    if file.is_parquet:
        from corpus.readers import parquet  # It imports pyarrow, which is slow.

        return Format("Parquet", parquet.read, records=parquet.records)
    if starts_with(r"(<\?xml[^>]*>\s*)?(<!DOCTYPE mediawiki|<mediawiki)"):
        return Format("MediaWiki XML", mediawiki.read, rb"</page>\s*(?=<page>)")
    if starts_with(r"<doc[\s>]"):
        return Format("WikiExtractor", wikiextractor.read, rb"\n(?=<doc )")
    # The first line may be a malformed record. Lines of bare strings look like quoted prose, so they need the suffix.
    if starts_with(r'\{\s*["}]|[^\n]*\n\{"[^\n]*\}\s*\n\{"') or (file.options.suffix == "jsonl" and starts_with('"')):
        return Format("JSON Lines", json_records.read_lines, rb"\n", json_records.line_records)
    if starts_with(r'\[\s*(\{\s*["}]|"(?:[^"\\]|\\.)*+("\s*[,\]]|\\?$)|\]\s*$)'):
        return Format("JSON array", json_records.read_array, records=json_records.array_records)
    if file.options.suffix in ("md", "markdown") and file.options.text_documents in (None, "file"):
        return Format("Markdown", plain_text.read_markdown)
    if starts_with(r"<!doctype html|<html|<\?xml"):
        raise file.error("this is an HTML page, or XML that is not MediaWiki's. Extract its text first.")
    if starts_with(r'[^\n]*\n\s*\[\s*\{\s*"') and not file.options.text_documents:
        raise file.error("a line that is not JSON stands before the JSON array. Remove it.")
    if plain_text.is_lddl_source(file):
        return Format("LDDL source", plain_text.read_lddl_source, rb"\n")
    if layout := csv_table.find_layout(file):
        read, records = partial(csv_table.read, layout=layout), partial(csv_table.records, layout=layout)
        return Format("table", read, records=records)
    unit = plain_text.document_unit(file)
    return Format(f"text, by {unit}", plain_text.read, {"lines": rb"\n", "blocks": rb"\n[ \t\r]*\n"}.get(unit))


def read_documents(file: TextFile) -> Generator[Document, None, None]:
    """Streams the documents that have text, and counts the rest in the file's `drops`."""
    for document in format_of(file).read(file):
        if file.met_bad_bytes and UNDECODED.search(document.text):
            file.skip_record(BAD_BYTES, document.line)
            continue
        file.records += 1
        if document.text:
            yield document
        else:
            file.drops.add("documents: no text", document.title or "")
    file.check_bad_share()


def read_records(file: TextFile) -> Iterator[tuple[int, Record]]:
    """Yields each record's line, and all its fields under their normalised names, with bytes turned into text."""
    return ((line, normal_record(record)) for line, record in records_as_written(file))


def normal_record(record: Record) -> Record:
    return {normal_name(name): _whole_characters(value) for name, value in record.items()}


def records_as_written(file: TextFile) -> Iterator[tuple[int, Record]]:
    if not (records := format_of(file).records):
        raise file.error("this is no table. Give CSV or TSV with a header, JSON Lines or Parquet.")
    for line, record in records(file):
        if file.met_bad_bytes and any(UNDECODED.search(value) for value in record.values() if isinstance(value, str)):
            file.skip_record(BAD_BYTES, line)
            continue
        file.records += 1
        yield line, record
    file.check_bad_share()


def _whole_characters(value: object) -> object:
    if isinstance(value, list):
        return list(map(_whole_characters, value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return UNDECODED.sub("\ufffd", text) if isinstance(text, str) else text
