"""What the model eats: real tokens, concatenated, with no padding."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from corpus.arrays import flatten, offsets_of, positions_within
from corpus.shards import INPUT_IDS, SECOND_SEGMENT


@dataclass(frozen=True)
class Batch:
    input_ids: Tensor
    position_ids: Tensor
    segment_ids: Tensor
    boundaries: Tensor
    """Where each sequence starts, and where the last one ends."""
    lengths: list[int]
    masked_positions: Tensor
    masked_labels: Tensor
    sequence_labels: Tensor | None
    """A next-sentence label or a class for each sequence."""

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
            masked_positions=torch.empty(0, dtype=torch.long),
            masked_labels=torch.empty(0, dtype=torch.long),
            sequence_labels=long_tensor(rows[label_column].to_numpy()) if label_column in rows.column_names else None,
        )

    @property
    def first_positions(self) -> Tensor:
        return self.boundaries[:-1].long()

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)})  # type: ignore[arg-type]


class Step(NamedTuple):
    """One rank's share of a global batch, and the counts of the whole of it."""

    micro_batches: list[Batch]
    masked: int
    sequences: int
    tokens: int
    idle: bool = False
    """A rank with no rows still joins the gradient reduction, with a stand-in batch that counts for nothing."""


def long_tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.int64))


def deal(rows: pa.Table, rank: int, world_size: int, micro_batch_tokens: int) -> list[pa.Table]:
    """This rank's rows in micro-batches. Longest first and dealt back and forth, so that ranks get equal work."""
    _, lengths = flatten(rows[INPUT_IDS])
    order = np.argsort(-lengths, kind="stable")
    turn, seat = np.divmod(np.arange(len(order)), world_size)
    mine = order[np.where(turn % 2, world_size - 1 - seat, seat) == rank]

    micro_batches: list[list[int]] = []
    room = 0
    for row, length in zip(mine.tolist(), lengths[mine].tolist(), strict=True):
        if length > room:
            micro_batches.append([])
            room = micro_batch_tokens
        micro_batches[-1].append(row)
        room -= length
    return [rows.take(indices) for indices in micro_batches]
