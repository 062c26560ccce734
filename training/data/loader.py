"""Loads the batches of pre-training.

A batch depends only on the seed and the step, whatever the number of workers, so a resumed run replays nothing.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bert_core.files import json_digest
from corpus.samples.masking import Masker, scramble
from corpus.samples.ragged_arrays import flatten, offsets_of, take_rows
from corpus.samples.stored_masks import has_masks, stored_masks
from corpus.shards import INPUT_IDS, MASKED_LABELS, NEXT_SENTENCE_LABEL, open_shard
from training.data.batch import Batch, Capacity, Step, long_tensor
from training.data.dealing import micro_batches, tightest_capacity
from training.engine.ranks import Ranks

WINDOW_ROW_GROUPS = 16
MASK_SEED = "mask_seed"
"""The stream adds this column to its rows."""


class RowGroup(NamedTuple):
    shard: Path
    number: int
    first_row: int
    rows: int


class SampleStream:
    """Lays all epochs end to end. An epoch shuffles the row groups, and then the rows within a window of groups."""

    def __init__(self, shards: list[Path], seed: int) -> None:
        self.seed = seed
        self.groups: list[RowGroup] = []
        self.rows = 0
        sizes = []
        for shard in shards:
            metadata = open_shard(shard).metadata
            for number in range(metadata.num_row_groups):
                self.groups.append(RowGroup(shard, number, self.rows, metadata.row_group(number).num_rows))
                self.rows += self.groups[-1].rows
                sizes.append(metadata.row_group(number).column(0).total_compressed_size)
        self.fingerprint = json_digest([self.rows, sizes])[:12]
        """This tells these shards from others without reading them."""
        self._window_span = range(0)
        self._window: pa.Table = None

    def take(self, start: int, count: int) -> pa.Table:
        """Returns the rows at these positions of the stream, each with the seed of its masks."""
        pieces = []
        while count:
            if start not in self._window_span:
                self._load_window(start)
            pieces.append(self._window.slice(start - self._window_span.start, count))
            start += len(pieces[-1])
            count -= len(pieces[-1])
        return pa.concat_tables(pieces).combine_chunks()

    def _load_window(self, position: int) -> None:
        epoch, offset = divmod(position, self.rows)
        order = np.random.default_rng([self.seed, epoch, 0]).permutation(len(self.groups))
        starts = offsets_of(np.array([group.rows for group in self.groups])[order])[:-1:WINDOW_ROW_GROUPS]
        window = int(np.searchsorted(starts, offset, side="right")) - 1
        groups = [self.groups[index] for index in order[window * WINDOW_ROW_GROUPS :][:WINDOW_ROW_GROUPS]]

        rows = pa.concat_tables(open_shard(group.shard).read_row_group(group.number) for group in groups)
        samples = np.concatenate([np.arange(group.rows, dtype=np.uint64) + group.first_row for group in groups])
        rows = rows.append_column(
            MASK_SEED, [scramble(samples + scramble(np.array([self.seed << 32 | epoch], np.uint64)))]
        )
        self._window = take_rows(rows, np.random.default_rng([self.seed, epoch, 1 + window]).permutation(len(rows)))
        first = epoch * self.rows + int(starts[window])
        self._window_span = range(first, first + len(rows))


@dataclass(frozen=True)
class MaskedSteps:
    """Turns a global batch of rows into this rank's masked micro-batches."""

    masker: Masker
    ranks: Ranks
    capacity: Capacity
    has_fixed_shapes: bool = False

    def in_fixed_shapes(self, sample: pa.Table, batch_size: int) -> Self:
        """Returns a loader whose micro-batches all have one shape, which rows like `sample` nearly fill."""
        capacity = tightest_capacity(self._needs(sample), batch_size, self.ranks.size, self.capacity.tokens)
        return replace(self, capacity=capacity, has_fixed_shapes=True)

    def __call__(self, rows: pa.Table) -> Step:
        needs = self._needs(rows)
        batches = micro_batches(rows, needs, self.capacity, self.ranks, self.batch)
        if self.has_fixed_shapes:
            batches = [batch.filled_to(self.capacity) for batch in batches]
        return Step.of(batches, [(batch.masked_labels, batch.sequence_labels) for batch in batches], needs[0])

    def batch(self, rows: pa.Table) -> Batch:
        """Applies the rows' stored masks, or draws new ones if they have none."""
        ids, lengths = flatten(rows[INPUT_IDS])
        masked = stored_masks(rows) if has_masks(rows) else self.masker.mask(ids, lengths, rows[MASK_SEED].to_numpy())
        return replace(
            Batch.of(rows, NEXT_SENTENCE_LABEL),
            input_ids=long_tensor(masked.ids),
            masked_positions=long_tensor(masked.positions),
            masked_labels=long_tensor(masked.labels),
        )

    def _needs(self, rows: pa.Table) -> np.ndarray:
        _, lengths = flatten(rows[INPUT_IDS])
        masked = flatten(rows[MASKED_LABELS])[1] if has_masks(rows) else self.masker.most(lengths)
        return np.stack([lengths, masked, np.ones_like(lengths)])
