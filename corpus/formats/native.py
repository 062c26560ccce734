"""Offers the pipeline's own shards through the interface that all formats share."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from bert_core.storage.manifest import require_known_version
from corpus.formats.base import AddRows, ParquetFormat, ShardLayout
from corpus.formats.lexicon import Lexicon
from corpus.shards import COLUMNS, FORMAT_VERSION, VERSION_KEY, shard_name, shard_writer


class Native(ParquetFormat):
    name = "native"
    bin_in_name = r"-bin-(\d+)\.parquet$"

    def recognises(self, head: bytes, stream: BinaryIO) -> bool:
        version = (self.schema(head, stream).metadata or {}).get(VERSION_KEY)
        require_known_version(version and int(version), FORMAT_VERSION, "A shard")
        return bool(version)

    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        return self.tables(stream, COLUMNS)

    def file_name(self, number: int, count: int, length_bin: int | None) -> str:
        return shard_name(number, length_bin)

    def writer(self, path: Path, layout: ShardLayout, rows: int) -> AbstractContextManager[AddRows]:
        return shard_writer(path, layout.columns)
