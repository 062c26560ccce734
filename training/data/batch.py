"""The batches that a model is given. They hold real tokens only, concatenated, with no padding."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import pad

from corpus.samples.ragged_arrays import flatten, offsets_of, positions_within
from corpus.shards import INPUT_IDS, SECOND_SEGMENT

IGNORED = -100
"""This label adds nothing to the loss."""
FILLER_LENGTH = 64
MASK_COUNT_MULTIPLE = 16


class Capacity(NamedTuple):
    """The most tokens, masked tokens and sequences that a micro-batch holds."""

    tokens: int
    masked: int = sys.maxsize
    sequences: int = sys.maxsize


@dataclass(frozen=True)
class Batch:
    input_ids: Tensor
    position_ids: Tensor
    segment_ids: Tensor
    boundaries: Tensor
    """These offsets say where each sequence starts, and where the last one ends."""
    lengths: list[int]
    first_positions: Tensor
    masked_positions: Tensor
    """These tokens have a label: the masked ones in pre-training, and the first of each word in tagging."""
    masked_labels: Tensor
    sequence_labels: Tensor | None
    """Each sequence may have a next-sentence label, a class or a score."""
    repeat_labels: Tensor | None = None
    """Each token may be labelled 1 if it occurs again in its sequence, and 0 if it does not."""

    @classmethod
    def of(cls, rows: pa.Table, label_column: str | None = None) -> Self:
        """Concatenates the rows, with nothing masked. If they have `label_column`, it gives the sequence labels."""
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

    def filled_to(self, capacity: Capacity) -> Self:
        """Adds unlabelled filler up to the capacity, so that compiled code always meets the same shapes."""
        # Spare tokens form sequences of their own: the kernel leaves a token that is in none uninitialised.
        fillers, rest = divmod(max(0, capacity.tokens - len(self.input_ids)), FILLER_LENGTH)
        lengths = self.lengths + [FILLER_LENGTH] * fillers + [rest] * (rest > 0)
        steps = torch.arange(1, len(lengths) - len(self.lengths) + 1, dtype=torch.int, device=self.boundaries.device)
        filler_ends = (len(self.input_ids) + FILLER_LENGTH * steps).clamp(max=sum(lengths))
        labels, repeats = self.sequence_labels, self.repeat_labels
        return replace(
            self,
            input_ids=with_filler(self.input_ids, capacity.tokens),
            position_ids=with_filler(self.position_ids, capacity.tokens),
            segment_ids=with_filler(self.segment_ids, capacity.tokens),
            boundaries=torch.cat([self.boundaries, filler_ends]),
            lengths=lengths,
            first_positions=with_filler(self.first_positions, capacity.sequences),
            masked_positions=with_filler(self.masked_positions, capacity.masked),
            masked_labels=with_filler(self.masked_labels, capacity.masked, IGNORED),
            sequence_labels=None if labels is None else with_filler(labels, capacity.sequences, IGNORED),
            repeat_labels=None if repeats is None else with_filler(repeats, capacity.tokens, IGNORED),
        )

    def rounded(self) -> Self:
        """Adds a little filler, so that all batches together have only a few numbers of tokens and of masks."""
        tokens, masked = len(self.input_ids), len(self.masked_positions)
        spare = -tokens % FILLER_LENGTH
        return self.filled_to(
            Capacity(tokens + spare, masked + -masked % MASK_COUNT_MULTIPLE, len(self.lengths) + (spare > 0))
        )

    def without_labels(self) -> Self:
        labels = {name: values for name, values in self.tensors().items() if name.endswith("_labels")}
        return replace(self, **{name: torch.full_like(each, IGNORED) for name, each in labels.items()})  # type: ignore[arg-type]

    def to(self, device: torch.device) -> Self:
        return self.mapped(lambda values: values.to(device, non_blocking=True))

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Returns a copy with `change` applied to each tensor."""
        return replace(self, **{name: change(value) for name, value in self.tensors().items()})  # type: ignore[arg-type]

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}


class Matches(NamedTuple):
    """Says which passage answers each query of an embedder's global batch, in which the queries come first."""

    passages: Tensor
    """This has the number of each query's own passage."""
    are_rivals: Tensor
    """This has a row for each query, which is false for the other passages that answer it too."""


class Step(NamedTuple):
    """One rank's share of the global batch of one optimiser step."""

    micro_batches: list[Batch]
    targets: Tensor
    """For each of the objective's losses, this counts the labels in the micro-batches."""
    lengths: np.ndarray
    """These are the lengths of all ranks' sequences."""
    matches: Matches | None = None

    @classmethod
    def of(cls, micro_batches: list[Batch], labels: Sequence[Sequence[Tensor | None]], lengths: np.ndarray) -> Self:
        """Counts the targets in `labels`, which holds for each micro-batch the labels of each loss."""
        counts = [[0 if each is None else (each.numpy() != IGNORED).sum() for each in own] for own in labels]
        return cls(micro_batches, long_tensor(np.sum(counts, axis=0)), lengths)

    def pinned(self) -> "Step":
        """Returns a copy in pinned memory, from which a device copies without making the host wait."""
        batches = [batch.mapped(Tensor.pin_memory) for batch in self.micro_batches]
        return self._replace(micro_batches=batches, targets=self.targets.pin_memory())


def with_filler(values: Tensor, rows: int, filler: int = 0) -> Tensor:
    """Lengthens the first dimension to `rows`, unless it is that long already."""
    return pad(values, (0, 0) * (values.ndim - 1) + (0, max(0, rows - len(values))), value=filler)


def long_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int64))
