"""Deals a global batch to ranks and micro-batches. `needs` has a column for each row, in the order of `Room`."""

import math

import numpy as np

from training.batch import Room

MARGIN = 2.5
"""In standard deviations. More means more filler in every step; less, more steps with another micro-batch."""
ALIGNMENT = Room(tokens=64, masked=16, sequences=16)
"""Matrix kernels are fastest on such multiples, and fp8 takes no others."""


def deal(needs: np.ndarray, room: Room, rank: int = 0, ranks: int = 1) -> list[np.ndarray]:
    """The rows of this rank's micro-batches: as few as fit the room, and as many on every rank.

    The rows go out longest first, back and forth, so that all micro-batches hold nearly the same number of tokens.
    """
    order = np.argsort(-needs[0], kind="stable")
    needs, limits = needs[:, order], room[: len(needs)]
    each = max(1, math.ceil(max(need.sum() / limit for need, limit in zip(needs, limits, strict=True)) / ranks))
    each = min(each, math.ceil(len(order) / ranks))
    while True:
        turn, seat = np.divmod(np.arange(len(order)), each * ranks)
        places = np.where(turn % 2, each * ranks - 1 - seat, seat)
        fits = all(np.bincount(places, need).max() <= limit for need, limit in zip(needs, limits, strict=True))
        if fits or each * ranks >= len(order):  # a row that is larger than the room goes alone
            return [order[places == place] for place in range(rank, each * ranks, ranks)]
        each += 1


def snug_room(needs: np.ndarray, batch_size: int, ranks: int, most_tokens: int) -> Room:
    """The smallest room in which nearly all batches of rows like these take the fewest micro-batches."""
    largest, rows = needs.max(1), math.ceil(batch_size / ranks)
    per_rank = (batch_size * needs.mean(1) + MARGIN * math.sqrt(batch_size) * needs.std(1)) / ranks

    def room_for(micro_batches: int) -> np.ndarray:
        unevenness = largest if micro_batches * ranks > 1 else 0
        room: np.ndarray = np.minimum(per_rank / micro_batches + unevenness, math.ceil(rows / micro_batches) * largest)
        return room

    count = next((count for count in range(1, rows) if room_for(count)[0] <= most_tokens), rows)
    sizes = np.maximum(room_for(count), largest)
    return Room(*(math.ceil(size / unit) * unit for size, unit in zip(sizes, ALIGNMENT, strict=True)))
