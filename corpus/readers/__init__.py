"""Reads documents, or whole records, from a file of any format."""

from collections.abc import Generator, Iterator
from pathlib import PurePosixPath

from corpus.readers.detection import format_of
from corpus.readers.document import Document
from corpus.readers.files.decoding import BAD_BYTES, UNDECODED
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import Record, normal_name

VERSION = 4
"""Raise this when a reader or a filter gives other text. It is part of the keys of all that is read."""


def read_documents(file: TextFile) -> Generator[Document, None, None]:
    """Streams the documents that have text and pass the filters, and counts the rest in the file's `drops`."""
    kind = format_of(file)
    documents = _with_text(file, kind.read(file))
    for_junk, for_language = (
        kind.is_web if is_on is None else is_on for is_on in (file.options.filter_junk, file.options.filter_language)
    )
    if (for_junk or for_language) and not (file.keeps_every_row or kind.is_archive):
        from corpus.filters.cleaning import filtered  # It imports NumPy, which is slow.

        documents = filtered(file, documents, for_junk=for_junk, for_language=for_language)
    yield from documents


def document_id(document: Document, file_name: str) -> str:
    """Returns the id that the file gives the document, or else the place where it starts."""
    return document.id or f"{PurePosixPath(file_name).name}:{document.line}"


def _with_text(file: TextFile, documents: Iterator[Document]) -> Iterator[Document]:
    for document in documents:
        if file.met_bad_bytes and UNDECODED.search(document.text):
            file.skip_record(BAD_BYTES, document.line)
            continue
        file.records += 1
        if document.text:
            yield document
        else:
            file.drops.add_text("documents: no text", document.title or "", document_id(document, file.name))
    if not file.first_bytes:
        file.drops.add("files: empty", file.name)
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
