"""Parquet with a column of text."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from corpus.readers.compression import EXPANSION_FREE_BYTES, MAX_EXPANSION
from corpus.readers.document import Document
from corpus.readers.records import Record, documents_of_records
from corpus.readers.text_file import TextFile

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
    """Parquet is read from its end, so one that is compressed or still arriving is spooled first."""
    if file.stream.seekable():
        position = file.stream.tell()
        file.stream.seek(0)
        if file.stream.read(4) == b"PAR1":
            return file.stream
        file.stream.seek(position)
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    spool.writelines(file.byte_chunks())
    return spool


def _records(file: TextFile, stream: BinaryIO) -> Iterator[tuple[int, Record]]:
    table = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    unpacked = sum(table.metadata.row_group(group).total_byte_size for group in range(table.num_row_groups))
    if unpacked > max(EXPANSION_FREE_BYTES, MAX_EXPANSION * stream.seek(0, 2)):
        raise file.error(f"it expands over {MAX_EXPANSION} times, which real text does not.")
    row = 0
    for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
        for record in batch.to_pylist():
            row += 1
            file.check_record_size(
                max((len(value) for value in record.values() if isinstance(value, str)), default=0), row
            )
            yield row, record
