"""Offers the pipeline's own shards through the interface that all formats share."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.storage.manifest import require_known_version
from corpus.formats.base import AddRows, ShardFormat, ShardLayout, parquet_schema, parquet_tables
from corpus.formats.lexicon import Lexicon
from corpus.shards import COLUMNS, FORMAT_VERSION, VERSION_KEY, shard_name, shard_writer


class Native(ShardFormat):
    name = "native"
    has_bins = True

    def recognises(self, head: bytes, stream: BinaryIO) -> bool:
        version = (parquet_schema(head, stream).metadata or {}).get(VERSION_KEY)
        require_known_version(version and int(version), FORMAT_VERSION, "A shard")
        return bool(version)

    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        return parquet_tables(stream, COLUMNS)

    def count(self, stream: BinaryIO) -> int:
        return int(pq.read_metadata(stream).num_rows)

    def file_name(self, number: int, count: int, length_bin: int | None) -> str:
        return shard_name(number, length_bin)

    def bin_of(self, file_name: str) -> int | None:
        return int(found[1]) if (found := re.search(r"-bin-(\d+)\.parquet$", file_name)) else None

    def writer(self, path: Path, layout: ShardLayout, rows: int) -> AbstractContextManager[AddRows]:
        return shard_writer(path, layout.columns)
