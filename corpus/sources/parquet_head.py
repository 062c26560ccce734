"""Takes the first rows of a remote Parquet file by byte ranges, since such a file is read from its end."""

from contextlib import closing
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq
from fsspec.spec import AbstractBufferedFile

from bert_core.files import replacing
from bert_core.storage import s3
from corpus.readers import read_documents
from corpus.readers.arrow import BATCH_ROWS
from corpus.readers.files.text_file import TextFile
from corpus.readers.options import ReadOptions
from corpus.readers.parquet import open_parquet
from corpus.readers.records import SAMPLE_RECORDS
from corpus.sources import http
from corpus.sources.files import SourceFile

BLOCK_BYTES = 1 << 18


class _RemoteFile(AbstractBufferedFile):  # type: ignore[misc]
    """A seekable stream that fetches each block once, when it is first read."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        super().__init__(None, file.location, block_size=BLOCK_BYTES, cache_type="mmap", size=file.size)

    def _fetch_range(self, start: int, end: int) -> bytes:
        if self._file.transport == "http":
            return http.read_range(self._file, start, end)
        with s3.explained(f"read {self._file.location}"):
            return bytes(s3.filesystem().cat_file(self._file.location, start=start, end=end))


def fetch_first_documents(file: SourceFile, options: ReadOptions, wanted: int, target: Path) -> bool:
    """Replaces `target` by a Parquet file with the first `wanted` documents. Returns False if it needs all rows."""
    with _RemoteFile(file) as stream:
        if (table := open_parquet(stream)).metadata.num_rows <= wanted:
            return False
        stream.seek(0)
        with closing(read_documents(TextFile(stream, file.location, options))) as documents:
            if not (last := next(islice(documents, wanted - 1, None), None)):
                return False
        # The text's column is chosen from the first records, so the copy keeps all of those.
        rows = max(last.line, SAMPLE_RECORDS)
        with replacing(target) as copy, pq.ParquetWriter(copy, table.schema_arrow) as writer:
            for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
                writer.write_batch(batch)
                if (rows := rows - len(batch)) <= 0:
                    break
    return True
