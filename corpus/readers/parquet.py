"""Reads records from Parquet, and refuses a file that would expand without measure."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus.readers.document import Document
from corpus.readers.files.compression import EXPANSION_FREE_BYTES, MAX_EXPANSION
from corpus.readers.files.text_file import TextFile
from corpus.readers.records import Record, documents_of_records

BATCH_ROWS = 64


def read(file: TextFile) -> Iterator[Document]:
    return documents_of_records(file, records(file))


def records(file: TextFile) -> Iterator[tuple[int, Record]]:
    with ExitStack() as stack:
        try:
            yield from _records(file, _seekable(file, stack))
        except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
            if getattr(error, "errno", None):
                raise
            raise file.error(f"the Parquet is damaged or cut off ({error}). Fetch it again.") from None


def _seekable(file: TextFile, stack: ExitStack) -> BinaryIO:
    """Copies a compressed or still arriving file to the disk, since Parquet is read from its end."""
    if file.stream.seekable():
        position = file.stream.tell()
        file.stream.seek(0)
        if file.stream.read(4) == b"PAR1":
            return file.stream
        file.stream.seek(position)
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    spool.writelines(file.byte_chunks())
    return spool


def open_parquet(stream: BinaryIO, **options: object) -> pq.ParquetFile:
    """Opens a file so that its pages are read as they are needed, and never a whole row group at once."""
    return pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False, **options)


def _records(file: TextFile, stream: BinaryIO) -> Iterator[tuple[int, Record]]:
    row = 0
    for batch in _batches(file, stream):
        for record in batch.to_pylist():
            row += 1
            longest = max((len(value) for value in record.values() if isinstance(value, str)), default=0)
            file.check_record_size(longest, row)
            yield row, record


def _batches(file: TextFile, stream: BinaryIO) -> Iterator[pa.RecordBatch]:
    """Refuses a file that expands past the limit, be it by compression or by repeating a value of its dictionary."""
    table, limit = open_parquet(stream), max(EXPANSION_FREE_BYTES, MAX_EXPANSION * stream.seek(0, 2))
    file.parquet_schema = table.schema_arrow

    def require_within_limit(size: int) -> None:
        if size > limit:
            raise file.error(f"it expands over {MAX_EXPANSION} times, which real text does not.")

    groups = [table.metadata.row_group(number) for number in range(table.num_row_groups)]
    require_within_limit(sum(group.total_byte_size for group in groups))
    decoded = 0
    for number, group in enumerate(groups):
        require_within_limit(_bytes_in_lists(table, stream, number))
        # No value is larger than its row group, so a batch of this many rows stays within the limit.
        rows = min(BATCH_ROWS, limit // max(1, group.total_byte_size))
        for batch in table.iter_batches(rows, row_groups=[number], use_threads=False):
            require_within_limit(decoded := decoded + sum(map(_expanded_bytes, batch.columns)))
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
    return sum(_expanded_bytes(column) for batch in batches for column in batch.columns)


def _expanded_bytes(values: pa.Array) -> int:
    if pa.types.is_dictionary(values.type):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if pa.types.is_struct(values.type):
        return sum(map(_expanded_bytes, values.flatten()))
    return _expanded_bytes(values.values) if pa.types.is_nested(values.type) else int(values.nbytes)
