"""Defines the interface of a shard format. Rows come and go as tables with the columns of `corpus.shards`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from corpus.formats.lexicon import Lexicon

TABLE_ROWS = 2048
"""A reader yields at most this many rows at once."""
LONGEST_ROW = 8192

AddRows = Callable[[pa.Table], None]


class Refused(Exception):
    """A file cannot be read as a shard. The message continues a sentence that starts with the file's name."""


def require(holds: object, damage: str) -> None:
    """Refuses the file as damaged unless `holds` is true."""
    if not holds:
        raise Refused(f"is damaged: {damage}. Fetch it again, or move it away.")


class Widths(NamedTuple):
    """The number of tokens and of masked positions that a padded format fills each row up to."""

    length: int
    predictions: int


@dataclass(frozen=True)
class ShardLayout:
    """The columns, padding and vocabulary that all shards of a set have in common."""

    columns: list[str]
    widths: Widths
    lexicon: Lexicon | None


class ShardFormat(ABC):
    name: str
    """`inspect` reports the format under this name."""
    highest_id = 2**31 - 1
    usual_prediction_share = 20 / 128
    expected_predictions: int | None = None
    """The format's own trainers read at most this many masked positions in a row."""
    is_padded = False
    bin_in_name: str | None = None
    """This pattern finds the number of a shard's length bin in its file's name."""
    holds_strings = False
    needs_pairs = False
    needs_masks = False
    """It is true if the format's own trainers cannot draw masks themselves."""

    @abstractmethod
    def recognises(self, head: bytes, stream: BinaryIO) -> bool: ...

    @abstractmethod
    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        """Yields the file's rows. A format that holds word pieces gives zeros for ids if there is no `lexicon`."""

    @abstractmethod
    def count(self, stream: BinaryIO) -> int:
        """Counts the file's rows, reading as little as possible."""

    @abstractmethod
    def file_name(self, number: int, count: int, length_bin: int | None) -> str: ...

    def heldout_name(self, split: str, number: int) -> str:
        """Returns a name without "part" and "training", which the format's own trainers look for."""
        return f"{split}_{number}{Path(self.file_name(0, 1, None)).suffix}"

    @abstractmethod
    def writer(self, path: Path, layout: ShardLayout, rows: int) -> AbstractContextManager[AddRows]: ...

    def widths(self, stream: BinaryIO) -> Widths | None:
        return None

    def bin_of(self, file_name: str) -> int | None:
        return int(found[1]) if self.bin_in_name and (found := re.search(self.bin_in_name, file_name)) else None

    def shard_counts(self, bin_rows: dict[int | None, int], wanted: int) -> dict[int | None, int]:
        """Returns how many shards each length bin gets, in the order in which the files number the bins."""
        return dict.fromkeys(bin_rows, wanted)

    def write_side_files(self, folder: Path, rows_by_name: dict[str, int]) -> None:
        """Writes what the format needs beside its shards, such as an index. Most formats need nothing."""
        return


class ParquetFormat(ShardFormat):
    """The base of the formats whose files are Parquet."""

    def count(self, stream: BinaryIO) -> int:
        return int(pq.read_metadata(stream).num_rows)

    def schema(self, head: bytes, stream: BinaryIO) -> pa.Schema:
        return pq.read_schema(stream) if head.startswith(b"PAR1") else pa.schema([])

    def tables(self, stream: BinaryIO, columns: list[str]) -> Iterator[pa.Table]:
        """Streams those of `columns` that the file has, without loading a whole row group."""
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        present = [name for name in columns if name in file.schema_arrow.names]
        for batch in file.iter_batches(TABLE_ROWS, columns=present, use_threads=False):
            require(not any(column.null_count for column in batch.columns), "a value is missing")
            yield pa.Table.from_batches([batch])
