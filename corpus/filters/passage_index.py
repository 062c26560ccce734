"""Finds the passages that two sets of texts share, so that held-out and dev text can be kept out of training.

One set is indexed, 32 bytes at every eighth byte, and the other is streamed past it at every byte. So a shared passage
of 39 bytes is always found, and one of 32 to 38 bytes may be. A shorter text is found only by a text that equals it.
The time is linear in both sets, and the memory grows only with the indexed one.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from corpus.samples.ragged_arrays import offsets_of, positions_within

STRIDE, PROBE_BYTES = 8, 32
BLOCK_BYTES = 1 << 18
"""This much of the streamed side is hashed at once."""
_SIEVE_BITS = 25
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Matches(NamedTuple):
    """The places in streamed texts whose next 32 bytes are in the index, judged by a 64-bit hash."""

    text_numbers: np.ndarray
    offsets: np.ndarray
    first_entries: np.ndarray
    counts: np.ndarray
    """The index's entries from `first_entries` to `first_entries + counts` have the same bytes."""


class PassageIndex:
    """A hash index of probes, which are the 32 bytes that start at every eighth byte of each text."""

    def __init__(self, texts: list[bytes]) -> None:
        probes = probe_counts(texts)
        # Each text is filled up, or cut, to end with its last probe.
        sizes = (probes - 1) * STRIDE + PROBE_BYTES
        words = np.frombuffer(b"".join(map(_fitted, texts, sizes.tolist())), np.uint64)
        self._first_words = offsets_of(sizes // STRIDE)
        is_probe = np.ones(len(words), bool)
        for back in range(1, PROBE_BYTES // STRIDE):
            is_probe[self._first_words[1:] - back] = False
        places = np.flatnonzero(is_probe)
        hashes = _hashes(words, 1)[places]
        order = np.argsort(hashes)
        self._hashes, self._places = hashes[order], places[order]
        self._sieve = np.zeros(1 << _SIEVE_BITS, bool)
        self._sieve[_sieve_slots(self._hashes)] = True

    def matches(self, texts: Iterable[bytes]) -> Iterator[Matches]:
        """Yields the matches of a block of whole texts at a time."""
        block: list[bytes] = []
        first = size = 0
        for text in texts:
            block.append(text.ljust(PROBE_BYTES))
            if (size := size + len(block[-1])) >= BLOCK_BYTES:
                yield self._match(block, first)
                block, first, size = [], first + len(block), 0
        if block:
            yield self._match(block, first)

    def places(self, first_entries: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the number of the indexed text and the offset in it, for each entry of each range."""
        words = self._places[np.repeat(first_entries, counts) + positions_within(counts)]
        numbers = np.searchsorted(self._first_words, words, "right") - 1
        return numbers, (words - self._first_words[numbers]) * STRIDE

    def _match(self, block: list[bytes], first: int) -> Matches:
        data, bounds = b"".join(block), offsets_of(_lengths_of(block))
        hashes = _hashes(np.ndarray(len(data) - STRIDE + 1, np.uint64, data, strides=(1,)), STRIDE)
        starts = np.flatnonzero(self._sieve[_sieve_slots(hashes)])
        starts = starts[np.argsort(hashes[starts])]  # Searching in order keeps the index in the processor's cache.
        firsts, ends = (np.searchsorted(self._hashes, hashes[starts], side) for side in ("left", "right"))
        starts, firsts, counts = (each[ends > firsts] for each in (starts, firsts, ends - firsts))
        numbers = np.searchsorted(bounds, starts, "right") - 1
        is_inside = starts + PROBE_BYTES <= bounds[numbers + 1]
        return Matches(*(each[is_inside] for each in (numbers + first, starts - bounds[numbers], firsts, counts)))


def probe_counts(texts: list[bytes]) -> np.ndarray:
    """Returns how many entries an index has for each of these texts."""
    return np.asarray(np.maximum(_lengths_of(texts) - PROBE_BYTES, 0) // STRIDE + 1)


def _lengths_of(texts: list[bytes]) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts))


def _fitted(text: bytes, size: int) -> bytes:
    return text[:size].ljust(size)


def _hashes(words: np.ndarray, step: int) -> np.ndarray:
    """Hashes each word with the three that follow it at intervals of `step`."""
    mixed = words * _MULTIPLIER
    mixed ^= mixed >> np.uint64(32)
    hashes = np.zeros(max(0, len(words) - 3 * step), np.uint64)
    for start in range(0, 4 * step, step):
        hashes += mixed[start : start + len(hashes)]
        hashes *= _MULTIPLIER
    return hashes


def _sieve_slots(hashes: np.ndarray) -> np.ndarray:
    slots: np.ndarray = hashes >> np.uint64(64 - _SIEVE_BITS)
    return slots.view(np.int64)
