"""The native format of samples: Parquet with token ids, `[CLS]` and `[SEP]` included, and no padding."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.manifest import require_known_version

FORMAT_VERSION = 1
_VERSION_KEY = b"bert_pipeline.format_version"
ROW_GROUP_ROWS = 1024

INPUT_IDS = "input_ids"
SECOND_SEGMENT = "second_segment_start"
NEXT_SENTENCE_LABEL = "next_sentence_label"
"""1 if the second segment is random, 0 if it follows the first."""

CHUNK_SCHEMA = pa.schema([(INPUT_IDS, pa.list_(pa.int32()))], metadata={_VERSION_KEY: str(FORMAT_VERSION)})
PAIR_SCHEMA = CHUNK_SCHEMA.append(pa.field(SECOND_SEGMENT, pa.int32())).append(pa.field(NEXT_SENTENCE_LABEL, pa.int8()))


def shard_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(path, schema, compression="zstd")


def write_samples(samples: pa.Table, path: Path) -> None:
    with shard_writer(path, samples.schema) as writer:
        writer.write_table(samples, ROW_GROUP_ROWS)


def open_shard(path: Path) -> pq.ParquetFile:
    try:
        shard = pq.ParquetFile(path)
    except pa.ArrowInvalid:
        raise UserError(f"{path} is no Parquet file, or is cut off.") from None
    version = (shard.schema_arrow.metadata or {}).get(_VERSION_KEY)
    if version is None:
        raise UserError(f"{path} is Parquet, but not a shard written by bert-pipeline.")
    require_known_version(int(version), FORMAT_VERSION, path)
    return shard
