"""What the model eats: real tokens, concatenated, with no padding."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import pad

from corpus.samples.arrays import flatten, offsets_of, positions_within
from corpus.shards import INPUT_IDS, SECOND_SEGMENT

IGNORED = -100
"""A label that adds nothing to the loss."""
FILLER_LENGTH = 64
ROUNDED_MASKS = 16


class Capacity(NamedTuple):
    """The most that a micro-batch holds."""

    tokens: int
    masked: int = sys.maxsize
    sequences: int = sys.maxsize


@dataclass(frozen=True)
class Batch:
    input_ids: Tensor
    position_ids: Tensor
    segment_ids: Tensor
    boundaries: Tensor
    """Where each sequence starts, and where the last one ends."""
    lengths: list[int]
    first_positions: Tensor
    masked_positions: Tensor
    masked_labels: Tensor
    sequence_labels: Tensor | None
    """A next-sentence label, a class or a score for each sequence."""

    @classmethod
    def of(cls, rows: pa.Table, label_column: str) -> Self:
        """The rows as they are, with nothing masked."""
        ids, lengths = flatten(rows[INPUT_IDS])
        positions = positions_within(lengths)
        has_pairs = SECOND_SEGMENT in rows.column_names
        second_starts = rows[SECOND_SEGMENT].to_numpy() if has_pairs else lengths
        return cls(
            input_ids=long_tensor(ids),
            position_ids=long_tensor(positions),
            segment_ids=long_tensor(positions >= np.repeat(second_starts, lengths)),
            boundaries=long_tensor(offsets_of(lengths)).int(),
            lengths=lengths.tolist(),
            first_positions=long_tensor(offsets_of(lengths)[:-1]),
            masked_positions=torch.empty(0, dtype=torch.long),
            masked_labels=torch.empty(0, dtype=torch.long),
            sequence_labels=long_tensor(rows[label_column].to_numpy()) if label_column in rows.column_names else None,
        )

    def filling(self, room: Capacity) -> Self:
        """In the room's shapes exactly, so that compiled code meets no others. The filler counts for nothing."""

        def filled(values: Tensor, size: int, filler: int = 0) -> Tensor:
            return pad(values, (0, max(0, size - len(values))), value=filler)

        # Spare tokens form sequences of their own: the kernel leaves a token that is in none uninitialised.
        fillers, rest = divmod(max(0, room.tokens - len(self.input_ids)), FILLER_LENGTH)
        lengths = self.lengths + [FILLER_LENGTH] * fillers + [rest] * (rest > 0)
        labels = self.sequence_labels
        return replace(
            self,
            input_ids=filled(self.input_ids, room.tokens),
            position_ids=filled(self.position_ids, room.tokens),
            segment_ids=filled(self.segment_ids, room.tokens),
            boundaries=long_tensor(offsets_of(np.array(lengths))).int(),
            lengths=lengths,
            first_positions=filled(self.first_positions, room.sequences),
            masked_positions=filled(self.masked_positions, room.masked),
            masked_labels=filled(self.masked_labels, room.masked, IGNORED),
            sequence_labels=None if labels is None else filled(labels, room.sequences, IGNORED),
        )

    def rounded(self) -> Self:
        """Adds a little filler, so that all batches together have only a few numbers of tokens and of masks."""
        tokens, masked = len(self.input_ids), len(self.masked_positions)
        spare = -tokens % FILLER_LENGTH
        return self.filling(Capacity(tokens + spare, masked + -masked % ROUNDED_MASKS, len(self.lengths) + (spare > 0)))

    def ignored(self) -> Self:
        labels = self.sequence_labels
        return replace(
            self,
            masked_labels=torch.full_like(self.masked_labels, IGNORED),
            sequence_labels=None if labels is None else torch.full_like(labels, IGNORED),
        )

    def to(self, device: torch.device) -> Self:
        return self.changed(lambda values: values.to(device, non_blocking=True))

    def changed(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: change(value) for name, value in values.items() if isinstance(value, Tensor)})  # type: ignore[arg-type]


class Step(NamedTuple):
    """One rank's share of a global batch."""

    micro_batches: list[Batch]
    targets: Tensor
    """How many masked tokens and how many sequence labels they hold."""
    lengths: np.ndarray
    """Of the sequences of all ranks."""

    @classmethod
    def of(cls, micro_batches: list[Batch], lengths: np.ndarray) -> Self:
        def count(labels: list[Tensor | None]) -> int:
            return sum(int((each.numpy() != IGNORED).sum()) for each in labels if each is not None)

        masked = count([batch.masked_labels for batch in micro_batches])
        sequences = count([batch.sequence_labels for batch in micro_batches])
        return cls(micro_batches, torch.tensor([masked, sequences]), lengths)

    def pinned(self) -> "Step":
        """A device copies from pinned memory without making the host wait."""
        batches = [batch.changed(Tensor.pin_memory) for batch in self.micro_batches]
        return Step(batches, self.targets.pin_memory(), self.lengths)


def long_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int64))
