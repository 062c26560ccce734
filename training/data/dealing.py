"""Deals a global batch to ranks and micro-batches. `needs` has a column for each row, in the order of `Capacity`."""

import math

import numpy as np

from training.data.batch import Capacity

TRIAL_BATCHES = 100
ALIGNMENT = Capacity(tokens=64, masked=16, sequences=16)
"""Matrix kernels are fastest on such multiples, and fp8 takes no others."""


def deal(needs: np.ndarray, room: Capacity, rank: int = 0, ranks: int = 1) -> list[np.ndarray]:
    """The rows of this rank's micro-batches: as few as fit the room, and as many on every rank.

    The rows go out longest first, back and forth, so that all micro-batches hold nearly the same number of tokens.
    """
    order = np.argsort(-needs[0], kind="stable")
    needs, limits = needs[:, order], room[: len(needs)]
    each = max(1, math.ceil(max(need.sum() / limit for need, limit in zip(needs, limits, strict=True)) / ranks))
    each = min(each, math.ceil(len(order) / ranks))
    while each * ranks < len(order) and (_fullest(needs, each * ranks) > limits).any():
        each += 1  # in the end, a row that is larger than the room goes alone
    places = _places(len(order), each * ranks)
    return [order[places == place] for place in range(rank, each * ranks, ranks)]


def snug_room(needs: np.ndarray, batch_size: int, ranks: int, most_tokens: int) -> Capacity:
    """The room with the least filler, found by dealing batches of rows like these."""
    by_length = needs[:, np.argsort(-needs[0], kind="stable")]
    drawn = np.sort(np.random.default_rng(0).integers(needs.shape[1], size=(TRIAL_BATCHES, batch_size)))
    each = max(1, math.floor(needs[0].mean() * batch_size / ranks / most_tokens))
    while True:
        loads = np.array([_fullest(by_length[:, rows], each * ranks) for rows in drawn])
        if np.quantile(loads[:, 0], 0.9) <= most_tokens or each * ranks >= batch_size:
            break
        each += 1
    # A smaller room wastes less in most steps, and costs the others one more micro-batch.
    sizes = np.minimum(loads[:, 0], most_tokens)
    tokens = sizes[np.argmin(sizes * (each + (loads[:, 0] > sizes[:, None]).mean(1)))]
    room = np.maximum(loads[loads[:, 0] <= tokens].max(0, initial=0), needs.max(1))
    return Capacity(*(math.ceil(size / unit) * unit for size, unit in zip(room, ALIGNMENT, strict=True)))


def _places(rows: int, micro_batches: int) -> np.ndarray:
    turn, seat = np.divmod(np.arange(rows), micro_batches)
    return np.where(turn % 2, micro_batches - 1 - seat, seat)


def _fullest(needs_by_length: np.ndarray, micro_batches: int) -> np.ndarray:
    """The most of each need in any micro-batch."""
    places = _places(needs_by_length.shape[1], micro_batches)
    return np.array([np.bincount(places, need).max() for need in needs_by_length])
