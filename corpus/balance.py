"""Shuffles all samples into shards of equal size, holding only one bucket of rows in memory at a time.

Every bucket takes runs of rows from many parts, as `shuffle_plan` decides, and is then shuffled and written. The
buckets' sizes are fixed in advance, so that they add up to the shards exactly. With length bins, every bin has shards
of its own.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.cluster.inputs import Input
from bert_core.cluster.jobs import Job
from bert_core.cluster.parallel import map_parts
from bert_core.errors import UserError
from bert_core.files import replacing
from bert_core.results.data import BalanceCounts
from bert_core.settings import BalanceSettings
from bert_core.storage.manifest import Counters
from corpus.samples.part_files import flushing, read_part
from corpus.samples.ragged_arrays import even_split, take_rows, to_numpy
from corpus.shards import BIN, ROW_GROUP_ROWS, open_shard, shard_name, shard_writer
from corpus.shuffle_plan import Runs, draw_from_all, draw_from_blocks

SHARD_TOKENS = 32_000_000
BUCKET_BYTES = 16_000_000
FLUSHED_ROW_GROUPS = 4
"""After this many row groups, the disk starts to take them while the next ones are encoded."""
FEW_PARTS = 100
"""Up to this many parts, every bucket draws from every part. The time for that grows with the square of the parts."""
LARGEST_BUCKET_BYTES, PARTS_PER_STEP = 68_000_000, 250
"""Buckets that draw from every part grow by one step for every 250 parts, so that there are fewer of them."""


class BalanceJob(Job):
    """Writes shards into `folder`. Shards that a broken attempt finished there are not written again."""

    parts: Input
    tokens: int
    settings: BalanceSettings
    folder: Path
    draws_from_all_parts: bool = False
    """Release 0.1.0 did so for any number of parts. A run that began on its shards needs the very same ones again."""

    def run(self) -> Counters:
        return balance(self)


class ShardGroup(NamedTuple):
    """The shards that one task writes, from one or more buckets."""

    shards: dict[str, int]
    """These are the shards' names and row counts."""
    buckets: list[Runs]
    files: dict[int, Path]
    """These are the parts that the buckets draw from, by their numbers."""
    seed: list[int]


def balance(job: BalanceJob) -> Counters:
    parts, seed = job.parts.files(), job.settings.seed
    schema = read_part(parts[0]).schema
    is_binned = BIN in schema.names
    rows = _rows_by_part_and_bin(parts, binned=is_binned)
    shard_count = job.settings.shards or max(1, -(-job.tokens // (SHARD_TOKENS * rows.shape[1])))
    draw, bucket_bytes = draw_from_blocks, BUCKET_BYTES
    if job.draws_from_all_parts or len(parts) <= FEW_PARTS:
        draw = draw_from_all
        bucket_bytes = min(BUCKET_BYTES * max(1, len(parts) // PARTS_PER_STEP), LARGEST_BUCKET_BYTES)
    bucket_rows = max(1, bucket_bytes * int(rows.sum()) // sum(part.stat().st_size for part in parts))

    groups: list[ShardGroup] = []
    for number, total in enumerate(bin_rows := rows.sum(axis=0).tolist()):
        length_bin = number if is_binned else None
        shards = {shard_name(shard, length_bin): size for shard, size in enumerate(even_split(total, shard_count))}
        grouped = list(_grouped(shards, bucket_rows))
        buckets = [even_split(size := sum(group.values()), max(1, -(-size // bucket_rows))) for group in grouped]
        in_bin = Runs(np.arange(len(parts)), rows[:, :number].sum(axis=1), rows[:, number])
        drawn = iter(draw(in_bin, np.concatenate(buckets), np.random.default_rng([seed, number])))
        for group, sizes in zip(grouped, buckets, strict=True):
            runs = list(islice(drawn, len(sizes)))
            files = {part: parts[part] for bucket in runs for part in bucket.parts.tolist()}
            groups.append(ShardGroup(group, runs, files, [seed, number, len(groups) + 1]))

    map_parts(partial(_write, schema, job.folder), groups, "Writing shards", "parts", beside_driver=True)
    shard_rows = [size for _, size in sorted(shard for group in groups for shard in group.shards.items())]
    bins = {"bin_rows": bin_rows} if is_binned else {}
    return BalanceCounts(rows=sum(bin_rows), tokens=job.tokens, shard_rows=shard_rows, **bins).model_dump()


def _rows_by_part_and_bin(parts: list[Path], *, binned: bool) -> np.ndarray:
    if not binned:
        return np.array([[len(read_part(part))] for part in parts])
    counts = [np.bincount(to_numpy(read_part(part)[BIN])) for part in parts]
    bins = max(map(len, counts))
    return np.array([np.pad(count, (0, bins - len(count))) for count in counts])


def _grouped(shards: dict[str, int], rows: int) -> Iterator[dict[str, int]]:
    """Groups small shards so that they fill one bucket of `rows` together."""
    names = list(shards)
    step = max(1, rows // max(1, shards[names[0]]))
    for start in range(0, len(names), step):
        yield {name: shards[name] for name in names[start : start + step]}


def _write(schema: pa.Schema, folder: Path, group: ShardGroup) -> None:
    if all(_is_whole(folder / name) for name in group.shards):
        return
    random = np.random.default_rng(group.seed)
    buckets = (_shuffled_bucket(schema, group.files, runs, random) for runs in group.buckets)
    pending = next(buckets)

    def row_groups(rows: int) -> Iterator[pa.Table]:
        nonlocal pending
        for start in range(0, rows, ROW_GROUP_ROWS):
            wanted = min(ROW_GROUP_ROWS, rows - start)
            while len(pending) < wanted:
                pending = pa.concat_tables([pending, next(buckets)])
            yield pending[:wanted]
            pending = pending[wanted:]

    for name, size in group.shards.items():
        with replacing(folder / name) as temporary, flushing() as flush, shard_writer(temporary, schema.names) as add:
            for number, rows in enumerate(row_groups(size), 1):
                add(rows)
                if number % FLUSHED_ROW_GROUPS == 0:
                    flush(temporary)


def _is_whole(shard: Path) -> bool:
    with suppress(UserError, FileNotFoundError):
        return bool(open_shard(shard))
    return False


def _shuffled_bucket(schema: pa.Schema, files: dict[int, Path], runs: Runs, random: np.random.Generator) -> pa.Table:
    # Each run is copied at once, so that no more than one part is mapped at a time.
    mapped = (read_part(files[part]).slice(start, length) for part, start, length in np.transpose(runs).tolist())
    copies = (pa.concat_batches([batch]) for run in mapped for batch in run.to_batches())
    rows = pa.Table.from_batches(copies, schema).combine_chunks()
    return take_rows(rows, random.permutation(len(rows)))
