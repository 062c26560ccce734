"""The balance stage: a global shuffle into shards of equal size, in the memory of one bucket.

Each row goes to a random bucket, each bucket is shuffled, and the buckets in turn are cut into shards.
Together that is a uniform shuffle of all rows.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from bert_core.events import Progress, emit
from bert_core.manifest import Counters
from bert_core.settings import BalanceSettings
from corpus.arrays import offsets_of
from corpus.shards import ROW_GROUP_ROWS, open_shard, shard_writer

BUCKET_TOKENS = 16_000_000
SHARD_TOKENS = 32_000_000


def balance(parts: list[Path], tokens: int, settings: BalanceSettings, folder: Path) -> Counters:
    rows = sum(open_shard(part).metadata.num_rows for part in parts)
    shard_count = settings.shards or max(1, -(-tokens // SHARD_TOKENS))
    shard_rows = [rows // shard_count + (shard < rows % shard_count) for shard in range(shard_count)]
    schema = open_shard(parts[0]).schema_arrow

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        buckets = _shuffled_buckets(parts, max(1, -(-tokens // BUCKET_TOKENS)), settings.seed, Path(scratch))
        pending = schema.empty_table()
        for shard, size in enumerate(shard_rows):
            with shard_writer(folder / f"shard-{shard:05}.parquet", schema) as writer:
                for start in range(0, size, ROW_GROUP_ROWS):
                    wanted = min(ROW_GROUP_ROWS, size - start)
                    while len(pending) < wanted:
                        pending = pa.concat_tables([pending, next(buckets)])
                    writer.write_table(pending[:wanted].combine_chunks())
                    pending = pending[wanted:]
            emit(Progress(label="Writing shards", done=shard + 1, total=shard_count, unit="shards"))
    return {"rows": rows, "tokens": tokens, "shard_rows": shard_rows}


def _shuffled_buckets(parts: list[Path], bucket_count: int, seed: int, scratch: Path) -> Iterator[pa.Table]:
    random = np.random.default_rng(seed)
    dealt = [scratch / f"{index}.arrow" for index in range(len(parts))]
    for done, (part, target) in enumerate(zip(parts, dealt, strict=True), 1):
        _deal(open_shard(part).read(), bucket_count, random, target)
        emit(Progress(label="Shuffling", done=done, total=len(parts), unit="parts"))
    for bucket in range(bucket_count):
        rows = pa.Table.from_batches([_read_batch(file, bucket) for file in dealt]).combine_chunks()
        yield rows.take(random.permutation(len(rows)))


def _deal(rows: pa.Table, bucket_count: int, random: np.random.Generator, target: Path) -> None:
    """One file for each part, with one record batch for each bucket: no limit on open files is ever near."""
    buckets = random.integers(bucket_count, size=len(rows))
    columns = [column.combine_chunks() for column in rows.columns]
    ordered = pa.record_batch(columns, schema=rows.schema).take(np.argsort(buckets, kind="stable"))
    edges = offsets_of(np.bincount(buckets, minlength=bucket_count))
    with pa.ipc.new_file(target, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        for bucket in range(bucket_count):
            writer.write_batch(ordered[edges[bucket] : edges[bucket + 1]])


def _read_batch(file: Path, index: int) -> pa.RecordBatch:
    with pa.OSFile(str(file)) as source:
        return pa.ipc.open_file(source).get_batch(index)
