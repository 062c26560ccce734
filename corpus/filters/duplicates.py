"""Finds every later copy of a document, over all parts, in memory that does not grow with the corpus."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corpus.filters.base import DroppedRows, FilterInput
from corpus.samples.part_files import read_part
from corpus.samples.ragged_arrays import to_numpy

DOCUMENTS_IN_A_PASS = 2_000_000


class Copies(NamedTuple):
    """The documents in one part that repeat an earlier document."""

    part: int
    rows: np.ndarray
    split_hashes: np.ndarray
    """For each row, the split hash of the document's first copy."""


def find_duplicates(corpus: FilterInput) -> Iterator[DroppedRows]:
    return ((copies.part, copies.rows) for copies in find_copies(corpus.token_files))


def find_copies(parts: list[Path]) -> Iterator[Copies]:
    """Yields the copies in each part. Each pass looks at one share of all hashes, so a part can come several times."""
    passes = -(-sum(len(read_part(part)) for part in parts) // DOCUMENTS_IN_A_PASS)
    for share in range(passes):
        hashes, places, split_hashes = [], [], []
        for number, part in enumerate(parts):
            table = read_part(part)
            column = table["content_hash"].combine_chunks()
            halves = np.frombuffer(column.buffers()[1], np.uint64, 2 * len(column)).reshape(-1, 2)
            rows = np.flatnonzero(halves[:, 0] % np.uint64(passes) == share)
            hashes.append(halves[rows])
            places.append(number << 32 | rows)
            split_hashes.append(to_numpy(table["split_hash"])[rows])
        repeats, firsts = _repeats(np.concatenate(hashes))
        places_of_copies, first_hashes = np.concatenate(places)[repeats], np.concatenate(split_hashes)[firsts]
        edges = np.flatnonzero(np.diff(places_of_copies >> 32)) + 1
        for in_part, their_hashes in zip(np.split(places_of_copies, edges), np.split(first_hashes, edges), strict=True):
            if len(in_part):
                yield Copies(int(in_part[0] >> 32), in_part & 0xFFFFFFFF, their_hashes)


def _repeats(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows whose hash an earlier row has, in order, and for each the first row that has it."""
    order = np.lexsort(hashes.T)  # The sort is stable, so the first copy comes first.
    is_first = np.ones(len(order), bool)
    is_first[1:] = (hashes[order[1:]] != hashes[order[:-1]]).any(axis=1)
    firsts = np.empty_like(order)
    firsts[order] = order[is_first][np.cumsum(is_first) - 1]
    repeats = np.flatnonzero(firsts != np.arange(len(order)))
    return repeats, firsts[repeats]
