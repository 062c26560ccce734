"""Reads records from Parquet, and refuses a file that would expand without measure."""

from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from corpus.readers.arrow import (
    BATCH_ROWS,
    SAMPLE_ROWS,
    expanded_bytes,
    explaining_damage,
    require_within_limit,
    rows_of,
)
from corpus.readers.document import Document
from corpus.readers.files.byte_streams import seekable
from corpus.readers.files.compression import expansion_limit
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format, Sample
from corpus.readers.records import Record, documents_of_records


def read(file: TextFile) -> Iterator[Document]:
    return documents_of_records(file, records(file))


def records(file: TextFile) -> Iterator[tuple[int, Record]]:
    with explaining_damage(file, "Parquet"), seekable(file) as stream:
        yield from rows_of(file, _batches(file, stream))


def _sample(file: TextFile, limit: int) -> Sample:
    with explaining_damage(file, "Parquet"), seekable(file) as stream:
        rows = list(islice(rows_of(file, _batches(file, stream)), SAMPLE_ROWS))
        share = len(rows) / max(1, open_parquet(stream).metadata.num_rows)
    return Sample([document.text for document in documents_of_records(file, rows) if document.text], share)


def open_parquet(stream: BinaryIO, **options: object) -> pq.ParquetFile:
    """Opens a file so that its pages are read as they are needed, and never a whole row group at once."""
    return pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, **options)


def _batches(file: TextFile, stream: BinaryIO) -> Iterator[pa.RecordBatch]:
    """Refuses a file that expands past the limit, be it by compression or by repeating a value of its dictionary."""
    table, size = open_parquet(stream), stream.seek(0, 2)
    limit = expansion_limit(size)
    file.parquet_schema = table.schema_arrow
    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    require_within_limit(file, sum(group.total_byte_size for group in groups), size)
    decoded = 0
    for number, group in enumerate(groups):
        require_within_limit(file, _bytes_in_lists(table, stream, number), size)
        # No value is larger than its row group, so a batch of this many rows stays within the limit.
        rows = min(BATCH_ROWS, limit // max(1, group.total_byte_size))
        for batch in table.iter_batches(rows, row_groups=[number], use_threads=False):
            decoded += sum(map(expanded_bytes, batch.columns))
            require_within_limit(file, decoded, size)
            yield batch


def _bytes_in_lists(table: pq.ParquetFile, stream: BinaryIO, group: int) -> int:
    """Measures a row group's lists of strings without expanding them, since one row can repeat a value without end."""
    chunks = [table.metadata.row_group(group).column(number) for number in range(table.metadata.num_columns)]
    paths = [
        chunk.path_in_schema
        for chunk, column in zip(chunks, table.schema, strict=True)
        if column.max_repetition_level and column.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
        if not any("DELTA" in encoding for encoding in chunk.encodings)  # Arrow cannot read these as a dictionary.
    ]
    if not paths:
        return 0
    lists = open_parquet(stream, metadata=table.metadata, read_dictionary=paths)
    batches = lists.iter_batches(max(1, table.metadata.row_group(group).num_rows), [group], paths, use_threads=False)
    return sum(expanded_bytes(column) for batch in batches for column in batch.columns)


PARQUET = Format("Parquet", read, records=records, sample=_sample)
