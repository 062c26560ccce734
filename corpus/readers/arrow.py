"""Reads records from Arrow's stream format, in which `datasets` saves, and from its file format (Feather)."""

import io
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from corpus.readers.document import Document
from corpus.readers.files.byte_streams import is_plain, seekable, stream_of
from corpus.readers.files.compression import MAX_EXPANSION, expansion_limit
from corpus.readers.files.text_file import TextFile
from corpus.readers.format import Format, Sample
from corpus.readers.records import Record, documents_of_records

BATCH_ROWS, SAMPLE_ROWS = 64, 1000
MAX_BATCH_BYTES = 2 << 30
_COMPRESSED_BUFFERS = [re.compile(rb"\0\0" + re.escape(magic)) for magic in (b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")]
"""A buffer in Zstandard or LZ4 follows its full length, whose eight bytes end in zeros."""


class _Input(io.RawIOBase):
    """Counts what Arrow reads, and refuses compressed buffers that are too large before Arrow unpacks them."""

    def __init__(self, file: TextFile, stream: BinaryIO) -> None:
        self._file, self._stream = file, stream
        self.count = self._unpacked = 0
        self.is_at_end = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if size > MAX_BATCH_BYTES:
            raise self._file.error(f"a batch of rows has over {MAX_BATCH_BYTES >> 30} GiB. Save it in smaller ones.")
        data = self._stream.read(size)
        self.count += len(data)
        self.is_at_end = len(data) < size
        starts = (match.start() - 6 for pattern in _COMPRESSED_BUFFERS for match in pattern.finditer(data))
        self._unpacked += sum(int.from_bytes(data[start : start + 8], "little") for start in starts if not start % 8)
        require_within_limit(self._file, self._unpacked, self.count)
        return data


def require_within_limit(file: TextFile, expanded: int, stored: int) -> None:
    if expanded > expansion_limit(stored):
        raise file.error(f"it expands over {MAX_EXPANSION} times, which real text does not.")


@contextmanager
def explaining_damage(file: TextFile, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        if getattr(error, "errno", None):  # The disk is at fault, and not the file.
            raise
        raise file.error(f"the {kind} is damaged or cut off ({error}). Fetch it again.") from None


def rows_of(file: TextFile, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, Record]]:
    row = 0
    for batch in batches:
        for start in range(0, len(batch), BATCH_ROWS):
            for record in batch.slice(start, BATCH_ROWS).to_pylist():
                row += 1
                longest = max((len(value) for value in record.values() if isinstance(value, str)), default=0)
                file.check_record_size(longest, row)
                yield row, record


def expanded_bytes(values: pa.Array) -> int:
    """Measures a column as it will be once each repeated value is written out. An empty value counts as one byte."""
    if pa.types.is_dictionary(values.type) and _is_text(values.type.value_type):
        return int(pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0)
    if pa.types.is_struct(values.type):
        return max(len(values), sum(map(expanded_bytes, values.flatten())))
    inner = expanded_bytes(values.values) if hasattr(values, "values") else int(values.nbytes)
    if pa.types.is_run_end_encoded(values.type):
        return len(values) * inner // max(1, len(values.values))
    return max(len(values), inner)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def read(file: TextFile) -> Iterator[Document]:
    return documents_of_records(file, records(file))


def records(file: TextFile) -> Iterator[tuple[int, Record]]:
    with explaining_damage(file, "Arrow file"):
        yield from rows_of(file, (batch for batch, _ in _batches(file)))


def _batches(file: TextFile) -> Generator[tuple[pa.RecordBatch, int], None, None]:
    """Yields each batch, and how many bytes have been read so far."""
    expanded, file.counted_unit = 0, "row"
    for batch, source in _file_batches(file) if file.first_bytes.startswith(b"ARROW1") else _stream_batches(file):
        batch.validate(full=True)  # Arrow trusts a file's offsets, and would read outside its buffers.
        expanded += len(batch) + sum(map(expanded_bytes, batch.columns))
        require_within_limit(file, expanded, source.count)
        file.parquet_schema = batch.schema
        yield batch, source.count


def _file_batches(file: TextFile) -> Iterator[tuple[pa.RecordBatch, _Input]]:
    with seekable(file) as stream:
        reader = pa.ipc.open_file(source := _Input(file, stream), options=pa.ipc.IpcReadOptions(use_threads=False))
        yield from ((reader.get_batch(number), source) for number in range(reader.num_record_batches))


def _stream_batches(file: TextFile) -> Iterator[tuple[pa.RecordBatch, _Input]]:
    source = _Input(file, stream_of(file.byte_chunks()))
    try:
        yield from ((batch, source) for batch in pa.ipc.open_stream(source))
    except (pa.ArrowInvalid, OSError):
        if not source.is_at_end:
            raise
        file.cut_off("the Arrow file is cut off")


def _sample(file: TextFile, limit: int) -> Sample:
    """Arrow reads whole batches, so the first rows stand for their share of the bytes that the first batches took."""
    batches: list[pa.RecordBatch] = []
    with explaining_damage(file, "Arrow file"), closing(_batches(file)) as found:
        for batch, stored in found:
            batches.append(batch)
            if stored > limit:
                break
        else:
            stored = 0
        rows = list(islice(rows_of(file, batches), SAMPLE_ROWS))
    share = len(rows) / max(1, sum(map(len, batches)))
    if stored and is_plain(file):
        share *= stored / file.stream.seek(0, io.SEEK_END)
    elif stored:
        share = 0  # The size of what a compressed file holds is unknown.
    return Sample([document.text for document in documents_of_records(file, rows) if document.text], share)


ARROW = Format("Arrow", read, records=records, sample=_sample)
