"""Loads the batches of pre-training.

A batch depends only on the seed and the step, whatever the number of workers, so a resumed run replays nothing.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bert_core.files import json_digest
from bert_core.processes.threads import ThreadPool
from corpus.samples.masking import Masker, scramble
from corpus.samples.ragged_arrays import flatten, offsets_of, take_rows
from corpus.samples.stored_masks import has_masks, stored_masks
from corpus.shards import INPUT_IDS, MASKED_LABELS, NEXT_SENTENCE_LABEL, open_shard
from training.data.batch import IGNORED, Batch, Capacity, Step, long_tensor
from training.data.dealing import micro_batches, tightest_capacity
from training.engine.ranks import Ranks

WINDOW_ROW_GROUPS = 16
DECODING_THREADS = 4
"""Every rank decodes every window, so the rate of decoding limits how many GPUs a run can feed."""
MASK_SEED = "mask_seed"
"""The stream adds this column to its rows."""


class RowGroup(NamedTuple):
    shard: Path
    number: int
    first_row: int
    rows: int

    def read(self) -> pa.Table:
        return open_shard(self.shard).read_row_group(self.number)


@dataclass(frozen=True)
class Selection:
    """Rows that are chosen but not yet copied. A rank needs the lengths of a global batch, but only its own tokens."""

    pieces: list[tuple[pa.Table, np.ndarray]]
    """Each piece is a table, with the numbers of the chosen rows in it."""

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        return cls([(rows.combine_chunks(), np.arange(len(rows)))])

    def lengths(self, column: str) -> np.ndarray:
        return np.concatenate([flatten(table[column])[1][chosen] for table, chosen in self.pieces])

    def take(self, rows: np.ndarray) -> pa.Table:
        """Copies the rows with these numbers, in this order."""
        starts = offsets_of(np.array([len(chosen) for _, chosen in self.pieces]))
        owners = np.searchsorted(starts, rows, side="right") - 1
        parts = [
            take_rows(table, chosen[rows[owners == number] - starts[number]])
            for number, (table, chosen) in enumerate(self.pieces)
        ]
        if len(parts) == 1:
            return parts[0]
        return take_rows(pa.concat_tables(parts), np.argsort(np.argsort(owners, kind="stable")))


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
        self._window_order = np.arange(0)

    def select(self, start: int, count: int) -> Selection:
        """Returns the rows at these positions of the stream, each with the seed of its masks."""
        pieces = []
        while count:
            if start not in self._window_span:
                self._load_window(start)
            chosen = self._window_order[start - self._window_span.start :][:count]
            pieces.append((self._window, chosen))
            start += len(chosen)
            count -= len(chosen)
        return Selection(pieces)

    def take(self, start: int, count: int) -> pa.Table:
        """Returns a copy of the rows that `select` chooses."""
        return self.select(start, count).take(np.arange(count))

    def _load_window(self, position: int) -> None:
        epoch, offset = divmod(position, self.rows)
        order = np.random.default_rng([self.seed, epoch, 0]).permutation(len(self.groups))
        starts = offsets_of(np.array([group.rows for group in self.groups])[order])[:-1:WINDOW_ROW_GROUPS]
        window = int(np.searchsorted(starts, offset, side="right")) - 1
        groups = [self.groups[index] for index in order[window * WINDOW_ROW_GROUPS :][:WINDOW_ROW_GROUPS]]

        with ThreadPool(DECODING_THREADS, "decoder") as decoders:
            rows = pa.concat_tables(decoders.map(RowGroup.read, groups)).combine_chunks()
        samples = np.concatenate([np.arange(group.rows, dtype=np.uint64) + group.first_row for group in groups])
        self._window = rows.append_column(
            MASK_SEED, [scramble(samples + scramble(np.array([self.seed << 32 | epoch], np.uint64)))]
        )
        self._window_order = np.random.default_rng([self.seed, epoch, 1 + window]).permutation(len(rows))
        first = epoch * self.rows + int(starts[window])
        self._window_span = range(first, first + len(rows))


@dataclass(frozen=True)
class MaskedSteps:
    """Turns a global batch of rows into this rank's masked micro-batches."""

    masker: Masker
    ranks: Ranks
    capacity: Capacity
    has_fixed_shapes: bool = False
    labels_repeats: bool = False

    def in_fixed_shapes(self, sample: pa.Table, batch_size: int) -> Self:
        """Returns a loader whose micro-batches all have one shape, which rows like `sample` nearly fill."""
        needs = self._needs(Selection.of(sample))
        capacity = tightest_capacity(needs, batch_size, self.ranks.size, self.capacity.tokens)
        return replace(self, capacity=capacity, has_fixed_shapes=True)

    def __call__(self, rows: Selection | pa.Table) -> Step:
        selection = rows if isinstance(rows, Selection) else Selection.of(rows)
        needs = self._needs(selection)
        batches = micro_batches(needs, self.capacity, self.ranks, lambda mine: self.batch(selection.take(mine)))
        if self.has_fixed_shapes:
            batches = [batch.filled_to(self.capacity) for batch in batches]
        labels = [[batch.masked_labels, batch.sequence_labels] for batch in batches]
        if self.labels_repeats:
            labels = [[*own, batch.repeat_labels] for own, batch in zip(labels, batches, strict=True)]
        return Step.of(batches, labels, needs[0])

    def batch(self, rows: pa.Table) -> Batch:
        """Applies the rows' stored masks, or draws new ones if they have none."""
        ids, lengths = flatten(rows[INPUT_IDS])
        masked = stored_masks(rows) if has_masks(rows) else self.masker.mask(ids, lengths, rows[MASK_SEED].to_numpy())
        return replace(
            Batch.of(rows, NEXT_SENTENCE_LABEL),
            input_ids=long_tensor(masked.ids),
            masked_positions=long_tensor(masked.positions),
            masked_labels=long_tensor(masked.labels),
            repeat_labels=long_tensor(self._repeats(masked.ids, lengths)) if self.labels_repeats else None,
        )

    def _repeats(self, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Labels the tokens as the model sees them, after masking. Special tokens get no label."""
        vocabulary = self.masker.vocabulary
        sequences = np.repeat(np.arange(len(lengths)), lengths)
        _, places, counts = np.unique(sequences * vocabulary.size + ids, return_inverse=True, return_counts=True)
        return np.where(np.isin(ids, vocabulary.special_ids), IGNORED, counts[places] > 1)

    def _needs(self, rows: Selection) -> np.ndarray:
        lengths = rows.lengths(INPUT_IDS)
        masked = rows.lengths(MASKED_LABELS) if has_masks(rows.pieces[0][0]) else self.masker.most(lengths)
        return np.stack([lengths, masked, np.ones_like(lengths)])
