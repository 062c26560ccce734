"""Shuffles all samples into shards of equal size, holding only one bucket of rows in memory at a time.

The rows of a part of samples are in random order already. So every bucket takes a run of rows from every part, with
sizes fixed in advance for the buckets to add up to the shards exactly, and is then shuffled and written. With length
bins, every bin has shards of its own.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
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
from corpus.samples.part_files import read_part
from corpus.samples.ragged_arrays import even_split, offsets_of, take_rows, to_numpy
from corpus.shards import BIN, ROW_GROUP_ROWS, open_shard, shard_name, shard_writer

SHARD_TOKENS = 32_000_000
BUCKET_BYTES, LARGEST_BUCKET_BYTES, PARTS_PER_STEP = 16_000_000, 68_000_000, 250
"""Small buckets are quickest, but each must open every part. So they grow by one step for every 250 parts."""


class BalanceJob(Job):
    """Writes shards into `folder`. Shards that a broken attempt finished there are not written again."""

    parts: Input
    tokens: int
    settings: BalanceSettings
    folder: Path

    def run(self) -> Counters:
        return balance(self)


class ShardGroup(NamedTuple):
    """The shards that one task writes, from one or more buckets."""

    shards: dict[str, int]
    """These are the shards' names and row counts."""
    edges: np.ndarray
    """For each part, these are the rows at which the buckets start, and then the row at which the last one ends."""
    seed: list[int]


def balance(job: BalanceJob) -> Counters:
    parts, seed = job.parts.files(), job.settings.seed
    is_binned = BIN in read_part(parts[0]).column_names
    rows = _rows_by_part_and_bin(parts, binned=is_binned)
    shard_count = job.settings.shards or max(1, -(-job.tokens // (SHARD_TOKENS * rows.shape[1])))
    bucket_bytes = min(BUCKET_BYTES * max(1, len(parts) // PARTS_PER_STEP), LARGEST_BUCKET_BYTES)
    bucket_rows = max(1, bucket_bytes * int(rows.sum()) // sum(part.stat().st_size for part in parts))

    groups: list[ShardGroup] = []
    for number, total in enumerate(bin_rows := rows.sum(axis=0).tolist()):
        length_bin = number if is_binned else None
        shards = {shard_name(shard, length_bin): size for shard, size in enumerate(even_split(total, shard_count))}
        grouped = list(_grouped(shards, bucket_rows))
        buckets = [even_split(size := sum(group.values()), max(1, -(-size // bucket_rows))) for group in grouped]
        counts = _allot(rows[:, number], np.concatenate(buckets), np.random.default_rng([seed, number]))
        edges = np.column_stack([rows[:, :number].sum(axis=1), counts]).cumsum(axis=1)
        for group, sizes in zip(grouped, buckets, strict=True):
            groups.append(ShardGroup(group, edges[:, : len(sizes) + 1], [seed, number, len(groups) + 1]))
            edges = edges[:, len(sizes) :]

    map_parts(partial(_write, parts, job.folder), groups, "Writing shards", "parts", beside_driver=True)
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


def _allot(part_rows: np.ndarray, room: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Divides each part's rows among the buckets, in proportion to the room left in them and rounded at random."""
    counts = np.zeros((len(part_rows), len(room)), np.int64)
    for part, rows in enumerate(part_rows.tolist()):
        if rows:
            edges = offsets_of(room)
            counts[part] = np.diff((edges * rows + random.integers(edges[-1])) // edges[-1])
            room = room - counts[part]
    return counts


def _write(parts: list[Path], folder: Path, group: ShardGroup) -> None:
    if all(_is_whole(folder / name) for name in group.shards):
        return
    random = np.random.default_rng(group.seed)
    buckets = (_shuffled_bucket(parts, starts, ends, random) for starts, ends in pairwise(group.edges.T))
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
        with replacing(folder / name) as temporary, shard_writer(temporary, pending.column_names) as add:
            for rows in row_groups(size):
                add(rows)


def _is_whole(shard: Path) -> bool:
    with suppress(UserError, FileNotFoundError):
        return bool(open_shard(shard))
    return False


def _shuffled_bucket(parts: list[Path], starts: np.ndarray, ends: np.ndarray, random: np.random.Generator) -> pa.Table:
    # Each run is copied at once, so that no more than one part is mapped at a time.
    runs = (read_part(part)[start:end] for part, start, end in zip(parts, starts, ends, strict=True))
    rows = pa.concat_tables(take_rows(run, np.arange(len(run))) for run in runs).combine_chunks()
    return take_rows(rows, random.permutation(len(rows)))
