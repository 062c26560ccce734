"""Plans the shuffle: which rows of which parts go into each bucket.

The rows of a part are in random order already, so a bucket takes one run of rows from each part that it draws from.
In a small corpus it draws from every part. A large corpus is divided into blocks of parts from all over it, and each
bucket draws from one block. The plan, and the work of carrying it out, then grow in proportion to the corpus.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from corpus.samples.ragged_arrays import offsets_of

BLOCK_PARTS = 64
_GOLDEN_RATIO = 0.6180339887498949


class Runs(NamedTuple):
    """The runs of rows that make up one bucket: for each, its part, its first row and its length."""

    parts: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


def draw_from_all(rows: Runs, bucket_sizes: np.ndarray, random: np.random.Generator) -> list[Runs]:
    """Divides each run among all buckets, in proportion to the room left in them and rounded at random."""
    counts, room = np.zeros((len(rows.parts), len(bucket_sizes)), np.int64), bucket_sizes
    for run, length in enumerate(rows.lengths.tolist()):
        if length:
            edges = offsets_of(room)
            counts[run] = np.diff((edges * length + random.integers(edges[-1])) // edges[-1])
            room = room - counts[run]
    starts = rows.starts[:, None] + counts.cumsum(axis=1) - counts
    return [_not_empty(Runs(rows.parts, *bucket)) for bucket in zip(starts.T, counts.T, strict=True)]


def draw_from_blocks(rows: Runs, bucket_sizes: np.ndarray, random: np.random.Generator) -> list[Runs]:
    """Divides the runs into blocks of about `BLOCK_PARTS`, and each block among a random choice of the buckets.

    The runs are laid end to end, and so are the buckets. A block ends where a bucket does, so one run may be shared
    between two blocks.
    """
    rows = _not_empty(rows)
    if len(rows.parts) <= BLOCK_PARTS:
        return draw_from_all(rows, bucket_sizes, random)
    run_order, bucket_order = _spread_out(len(rows.parts), random), random.permutation(len(bucket_sizes))
    parts, starts, lengths = (column[run_order] for column in rows)
    run_edges, bucket_edges = offsets_of(lengths), offsets_of(bucket_sizes[bucket_order])
    blocks = -(-len(parts) // BLOCK_PARTS)
    wanted_cuts = run_edges[np.arange(1, blocks) * len(parts) // blocks]
    nearest_cuts = np.searchsorted((bucket_edges[:-1] + bucket_edges[1:]) // 2, wanted_cuts)

    drawn: dict[int, Runs] = {}
    for first, end in pairwise(sorted({0, *nearest_cuts.tolist(), len(bucket_sizes)})):
        low, high = bucket_edges[first], bucket_edges[end]
        runs = np.arange(np.searchsorted(run_edges, low, "right") - 1, np.searchsorted(run_edges, high))
        begins, ends = np.maximum(run_edges[runs], low), np.minimum(run_edges[runs + 1], high)
        block, buckets = (
            Runs(parts[runs], starts[runs] + begins - run_edges[runs], ends - begins),
            bucket_order[first:end],
        )
        drawn.update(zip(buckets.tolist(), draw_from_all(block, bucket_sizes[buckets], random), strict=True))
    return [drawn[bucket] for bucket in range(len(bucket_sizes))]


def _spread_out(count: int, random: np.random.Generator) -> np.ndarray:
    """Orders the numbers below `count` so that any stretch of the order is spread evenly from the first to the last."""
    return np.argsort((np.arange(count) * _GOLDEN_RATIO + random.random()) % 1, kind="stable")


def _not_empty(runs: Runs) -> Runs:
    return Runs(*(column[runs.lengths > 0] for column in runs))
