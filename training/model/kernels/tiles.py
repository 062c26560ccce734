"""Cuts a batch's attention into tiles, and stacks tiles of nearly one shape so that one product serves them all.

A tile is some queries of one sequence, with the stretch of keys that any of them attends to. So no work is spent on
other sequences, on keys far outside a window, or on queries whose result nobody reads.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from corpus.samples.ragged_arrays import offsets_of

WINDOWED_TILE_TOKENS = 32
"""Under a window, the queries of this many tokens share a tile. Fewer would waste less, but multiply more slowly."""
MOST_SCORES = 1 << 20
"""A stack has at most this many scores unless one tile has more, so that they stay in the processor's cache."""
SCORES_PER_STACK = 12_000
"""The calls for one more stack take as long as computing this many scores, so up to as many may be padding."""


class Tile(NamedTuple):
    keys: int
    queries: int
    first_key: int
    first_query: int
    """This counts among the queries in the order of their tokens."""


class Stack(NamedTuple):
    """Some tiles that are padded to one shape."""

    matrices: int
    """There is a matrix of scores for each tile and head."""
    queries: int
    keys: int
    mask: Tensor | None
    """This is added to the scores, whose shape is (tiles, heads, queries, keys). It is -inf where a key is hidden."""


class Slots(NamedTuple):
    """Says where the rows of a (tokens, heads, head size) tensor go when all stacks are laid end to end."""

    sources: Tensor
    """For each slot, this is the row that fills it. Padding repeats a real row."""
    padding: Tensor
    """These are the numbers of the slots that are padding."""
    places: Tensor | None
    """For each row, this is its own slot. It is None unless every row has exactly one."""

    @classmethod
    def of(cls, tokens: list[np.ndarray], are_real: list[np.ndarray], token_count: int, heads: int) -> Self:
        """Each stack has an array in both lists, of the shape (tiles, slots)."""
        sources = np.concatenate([(each[:, None] * heads + np.arange(heads)[:, None]).ravel() for each in tokens])
        is_real = np.concatenate([each.repeat(heads, axis=0).ravel() for each in are_real])
        real = np.flatnonzero(is_real)
        places = np.full(token_count * heads, -1)
        places[sources[real]] = real
        has_one_each = len(real) == len(places) and (places >= 0).all()
        padding = torch.from_numpy(np.flatnonzero(~is_real))
        return cls(torch.from_numpy(sources), padding, torch.from_numpy(places) if has_one_each else None)

    def filled_from(self, rows: Tensor) -> Tensor:
        return rows.reshape(-1, rows.shape[2]).index_select(0, self.sources).float()

    def summed_into(self, slots: Tensor, shape: torch.Size) -> Tensor:
        """Adds up each row's slots into a tensor of this shape. Unless each row has one slot, padding must be zero."""
        if self.places is not None:
            return slots.index_select(0, self.places).view(shape)
        return slots.new_zeros(shape[0] * shape[1], shape[2]).index_add_(0, self.sources, slots).view(shape)


@dataclass(frozen=True)
class Tiling:
    stacks: list[Stack]
    queries: Slots
    keys: Slots

    @classmethod
    def of(cls, lengths: list[int], heads: int, window: int | None, wanted: np.ndarray | None) -> Self:
        """Plans attention for the queries of the tokens `wanted`, which may be in any order. None means all."""
        boundaries = offsets_of(np.array(lengths))
        query_tokens = np.arange(boundaries[-1]) if wanted is None else wanted
        order = np.argsort(query_tokens, kind="stable")
        stacks, queries, real_queries, keys, real_keys = [], [], [], [], []
        for tiles in _stacked(_tiles(boundaries, query_tokens[order], window), heads):
            key_counts, query_counts, first_keys, first_queries = np.array(tiles).T
            own_keys, is_key = _padded_ranges(first_keys, key_counts)
            ranks, is_query = _padded_ranges(first_queries, query_counts)
            is_seen = is_key[:, None]
            if window is not None:
                is_seen = is_seen & (abs(query_tokens[order[ranks]][:, :, None] - own_keys[:, None]) <= window)
            mask = None if is_seen.all() else torch.from_numpy(np.where(is_seen, 0, -np.float32("inf"))[:, None])
            stacks.append(Stack(len(tiles) * heads, ranks.shape[1], own_keys.shape[1], mask))
            queries.append(order[ranks])
            real_queries.append(is_query)
            keys.append(own_keys)
            real_keys.append(is_key)
        query_slots = Slots.of(queries, real_queries, len(query_tokens), heads)
        return cls(stacks, query_slots, Slots.of(keys, real_keys, boundaries[-1], heads))

    def by_query(self, slots: Tensor) -> list[Tensor]:
        """Returns a view of each stack's query slots, of the shape (matrices, queries, head size)."""
        return _views(slots, [(stack.matrices, stack.queries) for stack in self.stacks])

    def by_key(self, slots: Tensor) -> list[Tensor]:
        return _views(slots, [(stack.matrices, stack.keys) for stack in self.stacks])


def _tiles(boundaries: np.ndarray, sorted_queries: np.ndarray, window: int | None) -> list[Tile]:
    tiles = []
    for start, end in pairwise(boundaries.tolist()):
        is_narrowed = window is not None and end - start > 2 * window + WINDOWED_TILE_TOKENS
        cuts = [*range(start, end, WINDOWED_TILE_TOKENS if is_narrowed else end - start), end]
        for first, after in pairwise(np.searchsorted(sorted_queries, cuts).tolist()):
            if first < after:
                reach = end - start if window is None else window
                first_key = max(start, int(sorted_queries[first]) - reach)
                after_keys = min(end, int(sorted_queries[after - 1]) + reach + 1)
                tiles.append(Tile(after_keys - first_key, after - first, first_key, first))
    return tiles


def _stacked(tiles: list[Tile], heads: int) -> list[list[Tile]]:
    """Puts each tile, from the one with the most keys down, on the last stack if that is cheaper than a new one."""
    stacks: list[list[Tile]] = []
    keys = queries = real_scores = 0
    for tile in sorted(tiles, reverse=True):
        own_scores = heads * tile.queries * tile.keys
        scores = heads * max(queries, tile.queries) * keys * (len(stacks[-1]) + 1) if stacks else np.inf
        if scores > min(MOST_SCORES, real_scores + own_scores + SCORES_PER_STACK):
            stacks.append([])
            keys, queries, real_scores = tile.keys, 0, 0
        stacks[-1].append(tile)
        queries, real_scores = max(queries, tile.queries), real_scores + own_scores
    return stacks


def _padded_ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns a row for each range, in which its last number is repeated as padding, and which entries are real."""
    steps = np.arange(counts.max())
    return firsts[:, None] + np.minimum(steps, counts[:, None] - 1), steps < counts[:, None]


def _views(slots: Tensor, shapes: list[tuple[int, int]]) -> list[Tensor]:
    parts = slots.split_with_sizes([matrices * rows for matrices, rows in shapes])
    return [part.view(*shape, -1) for part, shape in zip(parts, shapes, strict=True)]
