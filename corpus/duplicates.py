"""Finds every later copy of a document, over all parts, in memory that does not grow with the corpus."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from corpus.parts import read_part

DOCUMENTS_IN_A_PASS = 2_000_000


def find_duplicates(parts: list[Path], documents: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields a part's number and rows of it, in several goes: each pass looks at one share of all hashes."""
    passes = -(-documents // DOCUMENTS_IN_A_PASS)
    for share in range(passes):
        hashes, places = [], []
        for number, part in enumerate(parts):
            column = read_part(part)["content_hash"].combine_chunks()
            halves = np.frombuffer(column.buffers()[1], np.uint64, 2 * len(column)).reshape(-1, 2)
            rows = np.flatnonzero(halves[:, 0] % np.uint64(passes) == share)
            hashes.append(halves[rows])
            places.append(number << 32 | rows)
        all_hashes = np.concatenate(hashes)
        order = np.lexsort(all_hashes.T)  # stable, so the first copy comes first
        is_repeat = (all_hashes[order[1:]] == all_hashes[order[:-1]]).all(axis=1)
        repeats = np.sort(np.concatenate(places)[order[1:][is_repeat]])
        for in_part in np.split(repeats, np.flatnonzero(np.diff(repeats >> 32)) + 1):
            if len(in_part):
                yield int(in_part[0] >> 32), in_part & 0xFFFFFFFF
