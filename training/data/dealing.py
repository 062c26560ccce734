"""Deals the rows of a global batch to ranks and micro-batches.

An array of `needs` has a column for each row of data, with its counts of tokens, masked tokens and sequences. These are
the three things that a `Capacity` limits.
"""

import math
from collections.abc import Callable

import numpy as np

from training.data.batch import Batch, Capacity
from training.engine.ranks import Ranks

TRIAL_BATCHES = 100
ALIGNMENT = Capacity(tokens=64, masked=16, sequences=16)
"""Matrix kernels are fastest on such multiples, and fp8 takes no others."""


def micro_batches(
    needs: np.ndarray, capacity: Capacity, ranks: Ranks, batch_of: Callable[[np.ndarray], Batch]
) -> list[Batch]:
    """Returns this rank's micro-batches, which `batch_of` makes from row numbers.

    A rank that gets too few rows repeats the first one, without its labels.
    """
    return [
        batch_of(mine) if len(mine) else batch_of(np.arange(1)).without_labels()
        for mine in deal(needs, capacity, ranks.rank, ranks.size)
    ]


def deal(needs: np.ndarray, capacity: Capacity, rank: int = 0, ranks: int = 1) -> list[np.ndarray]:
    """Returns the row numbers of this rank's micro-batches. Every rank gets equally many, and as few as will do.

    The rows go out longest first, back and forth, so that all micro-batches hold nearly the same number of tokens.
    """
    order = np.argsort(-needs[0], kind="stable")
    needs, limits = needs[:, order], capacity[: len(needs)]
    each = max(1, math.ceil(max(need.sum() / limit for need, limit in zip(needs, limits, strict=True)) / ranks))
    each = min(each, math.ceil(len(order) / ranks))
    while each * ranks < len(order) and (_fullest(needs, each * ranks) > limits).any():
        each += 1  # In the end, a row that exceeds the capacity goes alone.
    places = _places(len(order), each * ranks)
    return [order[places == place] for place in range(rank, each * ranks, ranks)]


def capacity_for(needs: np.ndarray, most_tokens: int, *, is_padded: bool) -> Capacity:
    """Returns a capacity of `most_tokens`, or more if a row is longer. With padding, each row costs the longest's."""
    tokens = max(most_tokens, longest := int(needs[0].max()))
    return Capacity(tokens, sequences=tokens // longest) if is_padded else Capacity(tokens)


def tightest_capacity(needs: np.ndarray, batch_size: int, ranks: int, most_tokens: int) -> Capacity:
    """Finds the capacity that needs the least filler, by dealing trial batches of rows like these.

    A batch that overflows it takes one more micro-batch, and loses nothing. On Wikipedia pairs of 512 tokens,
    filler is 16% of the tokens at a batch of 32, 6 to 8% at 256, and under 1% at 32,768.
    """
    by_length = needs[:, np.argsort(-needs[0], kind="stable")]
    drawn = np.sort(np.random.default_rng(0).integers(needs.shape[1], size=(TRIAL_BATCHES, batch_size)))
    each = max(1, math.floor(needs[0].mean() * batch_size / ranks / most_tokens))
    while True:
        loads = np.array([_fullest(by_length[:, rows], each * ranks) for rows in drawn])
        if np.quantile(loads[:, 0], 0.9) <= most_tokens or each * ranks >= batch_size:
            break
        each += 1
    # A smaller capacity wastes less in most steps, and costs the others one more micro-batch.
    sizes = np.minimum(loads[:, 0], most_tokens)
    tokens = sizes[np.argmin(sizes * (each + (loads[:, 0] > sizes[:, None]).mean(1)))]
    capacity = np.maximum(loads[loads[:, 0] <= tokens].max(0, initial=0), needs.max(1))
    return Capacity(*(math.ceil(size / unit) * unit for size, unit in zip(capacity, ALIGNMENT, strict=True)))


def _places(rows: int, count: int) -> np.ndarray:
    """Returns the number of each row's micro-batch: 0, 1, 2, 2, 1, 0, 0, 1 and so on if there are three."""
    lap, place = np.divmod(np.arange(rows), count)
    return np.where(lap % 2, count - 1 - place, place)


def _fullest(needs_by_length: np.ndarray, count: int) -> np.ndarray:
    """Returns the most of each need that any micro-batch gets."""
    places = _places(needs_by_length.shape[1], count)
    return np.array([np.bincount(places, need).max() for need in needs_by_length])
