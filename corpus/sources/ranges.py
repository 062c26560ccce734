"""Takes the first rows of a remote Parquet file by byte ranges, since such a file is read from its end."""

from pathlib import Path
from typing import BinaryIO, cast

import pyarrow.parquet as pq
from fsspec.spec import AbstractBufferedFile

from bert_core.storage import s3
from corpus.readers.parquet import BATCH_ROWS, open_parquet
from corpus.sources import http
from corpus.sources.files import SourceFile

BLOCK_BYTES = 1 << 18


class _RemoteFile(AbstractBufferedFile):  # type: ignore[misc]
    def __init__(self, file: SourceFile) -> None:
        self._file = file
        super().__init__(None, file.location, block_size=BLOCK_BYTES, cache_type="mmap", size=file.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        if self._file.transport == "http":
            return http.read_range(self._file, start, end)
        with s3.explained(f"read {self._file.location}"):
            return bytes(s3.filesystem().cat_file(self._file.location, start=start, end=end))


def open_remote(file: SourceFile) -> BinaryIO:
    """Returns a seekable stream that fetches each block once, when it is first read."""
    return cast(BinaryIO, _RemoteFile(file))


def row_count(stream: BinaryIO) -> int:
    return int(open_parquet(stream).metadata.num_rows)


def copy_first_rows(stream: BinaryIO, rows: int, target: Path) -> None:
    table = open_parquet(stream)
    with pq.ParquetWriter(target, table.schema_arrow) as writer:
        for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
            writer.write_batch(batch)
            if (rows := rows - len(batch)) <= 0:
                return
