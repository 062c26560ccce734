"""What every format of shards offers. Rows come and go as tables with the columns of `corpus.shards`."""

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
"""The most rows that a reader yields at once."""
LONGEST_ROW = 8192

AddRows = Callable[[pa.Table], None]


class Refused(Exception):
    """What is wrong with a file, in words that follow its name."""


def require(holds: object, damage: str) -> None:
    if not holds:
        raise Refused(f"is damaged: {damage}. Fetch it again, or move it away.")


def packed() -> Refused:
    return Refused("holds packed sequences, several to a row, which are not supported. Use the unpacked shards.")


class Widths(NamedTuple):
    """Of padded rows."""

    length: int
    predictions: int


@dataclass(frozen=True)
class ShardLayout:
    """What all shards of a set have in common."""

    columns: list[str]
    widths: Widths
    lexicon: Lexicon | None


class ShardFormat(ABC):
    name: str
    """As `inspect` reports it."""
    highest_id = 2**31 - 1
    usual_prediction_share = 20 / 128
    expected_predictions: int | None = None
    """The most in a row that the format's own trainers read."""
    is_padded = False
    has_bins = False
    holds_strings = False
    needs_pairs = False
    needs_masks = False
    """Whether the format's own trainers draw none."""

    @abstractmethod
    def recognises(self, head: bytes, stream: BinaryIO) -> bool: ...

    @abstractmethod
    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        """A format of strings gives zeros for ids if there is no `lexicon`."""

    @abstractmethod
    def count(self, stream: BinaryIO) -> int:
        """The rows, as cheaply as can be."""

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
        return None

    def shard_counts(self, bin_rows: dict[int | None, int], wanted: int) -> dict[int | None, int]:
        """How many shards each bin gets, in the order in which the files number the bins."""
        return dict.fromkeys(bin_rows, wanted)

    def write_side_files(self, folder: Path, rows_by_name: dict[str, int]) -> None:
        """Most formats have none, since their readers open every file in the folder."""
        return


def parquet_schema(head: bytes, stream: BinaryIO) -> pa.Schema:
    return pq.read_schema(stream) if head.startswith(b"PAR1") else pa.schema([])


def parquet_tables(stream: BinaryIO, columns: list[str]) -> Iterator[pa.Table]:
    """Those of `columns` that the file has. A large row group is streamed too."""
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    present = [name for name in columns if name in file.schema_arrow.names]
    for batch in file.iter_batches(TABLE_ROWS, columns=present, use_threads=False):
        require(not any(column.null_count for column in batch.columns), "a value is missing")
        yield pa.Table.from_batches([batch])
