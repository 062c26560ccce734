"""Reads and writes native shards: Parquet with token ids, `[CLS]` and `[SEP]` included, and no padding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.storage.manifest import require_known_version
from corpus.samples.ragged_arrays import flatten, rows_of

FORMAT_VERSION = 1
VERSION_KEY = b"bert_pipeline.format_version"
ROW_GROUP_ROWS = 1024
TRAIN, HELDOUT, HELDOUT_DOCUMENTS = "train", "heldout", "heldout-documents"
"""These are the folders of samples in the output of preprocess."""

EMITTED = "shards"
"""Converted shards lie in this folder of their output, since some readers would open the manifest as a shard."""

INPUT_IDS = "input_ids"
SECOND_SEGMENT = "second_segment_start"
NEXT_SENTENCE_LABEL = "next_sentence_label"
"""The label is 1 if the second segment is random, and 0 if it follows the first."""
MASKED_POSITIONS, MASKED_LABELS = "masked_positions", "masked_labels"
"""With stored masks, `input_ids` are already corrupted, and the labels are the original ids."""
IS_PAIR = "is_pair"
"""In an embedder's samples, this is 1 if the first segment is the user's query, and 0 if it is a title or empty."""
BIN = "bin"
PAIR_COLUMNS, MASK_COLUMNS = [SECOND_SEGMENT, NEXT_SENTENCE_LABEL], [MASKED_POSITIONS, MASKED_LABELS]
COLUMNS = [INPUT_IDS, *PAIR_COLUMNS, BIN, *MASK_COLUMNS]

_NUMBERS = pa.list_(pa.int32())
_TYPES = {
    SECOND_SEGMENT: pa.int32(),
    NEXT_SENTENCE_LABEL: pa.int8(),
    IS_PAIR: pa.int8(),
    BIN: pa.int16(),
    **dict.fromkeys((INPUT_IDS, MASKED_POSITIONS, MASKED_LABELS), _NUMBERS),
}


@contextmanager
def shard_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[pa.Table], None]]:
    """Opens a new shard, and yields the function that adds rows to it."""
    schema = pa.schema([(name, _TYPES[name]) for name in columns], metadata={VERSION_KEY: str(FORMAT_VERSION)})
    lists = [f"{name}.list.element" for name in columns if _TYPES[name] == _NUMBERS]
    # Splitting the ids' bytes makes the file a sixth smaller than the default dictionary does, in half the time.
    options = {"use_byte_stream_split": lists, "use_dictionary": False, "write_batch_size": 1 << 14}
    with pq.ParquetWriter(path, schema, compression="zstd", write_statistics=False, **options) as writer:
        yield lambda rows: writer.write_table(_as_stored(rows, schema), ROW_GROUP_ROWS)


def _as_stored(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Casts the columns to the shard's types. NumPy widens the ids in less than half the time that Arrow takes."""

    def cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
        if kind != _NUMBERS:
            return column.combine_chunks().cast(kind, safe=False)
        values, lengths = flatten(column)
        return rows_of(values.astype(np.int32, copy=False), lengths)

    return pa.Table.from_arrays([cast(rows[field.name], field.type) for field in schema], schema=schema)


def write_samples(samples: pa.Table, path: Path) -> None:
    with shard_writer(path, samples.column_names) as add:
        add(samples)


def shard_name(number: int, length_bin: int | None) -> str:
    return f"shard-{number:05}{'' if length_bin is None else f'-bin-{length_bin:02}'}.parquet"


def open_shard(path: Path) -> pq.ParquetFile:
    try:
        shard = pq.ParquetFile(path)
    except pa.ArrowInvalid:
        raise UserError(f"{path} is no Parquet file, or is cut off.") from None
    version = (shard.schema_arrow.metadata or {}).get(VERSION_KEY)
    if version is None:
        raise UserError(f"{path} is Parquet, but not a shard written by bert-pipeline.")
    require_known_version(int(version), FORMAT_VERSION, path)
    return shard
