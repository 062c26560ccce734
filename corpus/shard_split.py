"""Chooses the held-out rows of finished shards, and finds the training rows that would give them away.

Shards made with a duplicate factor hold each text several times, with other masks, cut at other places and paired with
other texts. So rows are compared by the passages of letters that they share, with their masks undone.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.filters.normal_form import letters_of
from corpus.filters.overlap import DevTexts
from corpus.filters.passage_index import STRIDE, PassageIndex, probe_counts
from corpus.samples.ragged_arrays import flatten, join_spans, offsets_of
from corpus.samples.stored_masks import without_masks
from corpus.shards import INPUT_IDS
from corpus.tokenizer.batch_tokenizer import BatchTokenizer
from corpus.tokenizer.files import load_tokenizer

ROWS_AT_ONCE = 1024
PASSAGE_PROBES = 5
"""Two rows that share this many of the index's probes share 64 bytes or more, which chance does not explain."""
SHORT_ROW_SHARE = 1 / 12
"""Once shards are known to hold copies, this share of a held-out row's probes is enough, if that is fewer."""
MOST_COPIES = 100
"""A passage that one part has more often than this is boilerplate. Duplicate factors are 5 to 40."""
FEWEST_HELDOUT_ROWS, MOST_LOST_SHARE = 256, 0.2
"""To hold out this many rows, up to this share of all rows may be left out as their copies."""


class RowLetters:
    """Turns token ids into the letters that they stand for, so that copies are found whatever their case."""

    def __init__(self, tokenizer: Path) -> None:
        self._tokenizer = tokenizer
        decoder = load_tokenizer(tokenizer)
        ids = range(max(decoder.get_vocab().values()) + 1)
        letters = [_token_letters(decoder.decode([index], skip_special_tokens=True), index) for index in ids]
        self._bytes = np.frombuffer(b"".join(letters), np.uint8)
        self._lengths = np.fromiter(map(len, letters), np.int64)
        self._starts = offsets_of(self._lengths)[:-1]

    def of_rows(self, rows: pa.Table) -> list[bytes]:
        blocks = (without_masks(rows.slice(start, ROWS_AT_ONCE)) for start in range(0, len(rows), ROWS_AT_ONCE))
        return [letters for block in blocks for letters in self._of_ids(*flatten(block[INPUT_IDS]))]

    def of_texts(self, texts: tuple[str, ...]) -> Iterator[bytes]:
        """Tokenizes the texts first, so that they lose the same accents and unknown words as the rows did."""
        if texts:
            encoder = BatchTokenizer(self._tokenizer)
            for start in range(0, len(texts), ROWS_AT_ONCE):
                yield from self._of_ids(*encoder.encode(list(texts[start : start + ROWS_AT_ONCE])))

    def _of_ids(self, ids: np.ndarray, lengths: np.ndarray) -> list[bytes]:
        sizes = self._lengths[ids]
        letters = join_spans(self._bytes, self._starts[ids], sizes).tobytes()
        return [letters[start:end] for start, end in pairwise(offsets_of(sizes)[offsets_of(lengths)].tolist())]


def _token_letters(text: str, index: int) -> bytes:
    """A token of byte-level BPE may be only part of a character. Its id then stands in for its letters."""
    return str(index).encode() if "\ufffd" in text else letters_of(text)


class PartOverlap(NamedTuple):
    """What one part of the rows has in common with the dev texts and with the candidates for holding out."""

    quoting: np.ndarray
    """These rows quote a dev text."""
    links: np.ndarray
    """Each line holds a candidate, a row that shares passages with it, and the number of probes that they share."""
    boilerplate: np.ndarray
    """These candidates consist mostly of boilerplate."""


def compare(rows: list[bytes], candidates: list[bytes], dev: DevTexts) -> PartOverlap:
    """Compares the letters of one part's rows with the dev texts, and with the candidates from all parts."""
    index, probes = PassageIndex(rows), probe_counts(candidates)
    links, boilerplate = [np.zeros((0, 3), np.int64)], [np.zeros(0, np.int64)]
    for texts, offsets, firsts, counts in index.matches(candidates):
        is_common = counts > MOST_COPIES
        covered = np.unique(texts[is_common] << 32 | offsets[is_common] // STRIDE) >> 32
        numbers, common_probes = np.unique(covered, return_counts=True)
        boilerplate.append(numbers[2 * common_probes > probes[numbers]])
        # A candidate that repeats a passage is linked by it only once.
        _, once = np.unique((texts << 32 | firsts)[~is_common], return_index=True)
        texts, firsts, counts = (each[~is_common][once] for each in (texts, firsts, counts))
        pairs, shared = np.unique(np.repeat(texts, counts) << 32 | index.places(firsts, counts)[0], return_counts=True)
        links.append(np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF, shared]))
    all_links = np.concatenate(links)
    needed = np.clip(probes * SHORT_ROW_SHARE, 1, PASSAGE_PROBES)
    quoting = np.array(dev.quoted_by(rows, index), np.int64)
    return PartOverlap(quoting, all_links[all_links[:, 2] >= needed[all_links[:, 0]]], np.concatenate(boilerplate))


class HeldoutSplit(NamedTuple):
    """The rows that are not trained on, each as its part's number times 2**32 plus its number in that part."""

    heldout: np.ndarray
    copies: np.ndarray
    quoting: np.ndarray


def split(
    places: np.ndarray, candidates: list[bytes], findings: dict[int, PartOverlap], rows: int, heldout_fraction: float
) -> HeldoutSplit:
    """Holds out the candidates at `places`, as far as leaving out their copies does not cost too many of the `rows`.

    `findings` has an entry for each part that is trained on, under the part's number.
    """
    quoting = np.concatenate([part << 32 | found.quoting for part, found in findings.items()])
    links = np.concatenate([found.links + np.array([0, part << 32, 0]) for part, found in findings.items()])
    links = links[(links[:, 1] != places[links[:, 0]]) & ~np.isin(links[:, 1], quoting)]
    is_usable = ~np.isin(places, quoting)
    is_boilerplate = np.isin(np.arange(len(places)), list(chain(*(found.boilerplate for found in findings.values()))))
    if (is_usable & ~is_boilerplate).any():
        is_usable &= ~is_boilerplate
    usable = np.flatnonzero(is_usable)
    if not (links[:, 2] >= np.minimum(probe_counts(candidates), PASSAGE_PROBES)[links[:, 0]]).any():
        return HeldoutSplit(places[usable], places[:0], quoting)

    links = links[np.argsort(links[:, 0])]
    copies_of = np.split(links[:, 1], np.searchsorted(links[:, 0], np.arange(1, len(places))))
    # In random order, the rows that are held out come from all the shards even if only some can be afforded.
    chosen = _affordable(np.random.default_rng(0).permutation(usable).tolist(), copies_of, rows, heldout_fraction)
    copies = np.concatenate([places[:0], *(copies_of[candidate] for candidate in chosen)])
    return HeldoutSplit(places[chosen], np.setdiff1d(copies, places[chosen]), quoting)


def _affordable(candidates: list[int], copies_of: list[np.ndarray], rows: int, heldout_fraction: float) -> list[int]:
    """Takes each candidate whose copies still fit the share that may be lost, or else the one with the fewest."""
    chosen: list[int] = []
    lost: set[int] = set()
    for candidate in candidates:
        share = heldout_fraction if len(chosen) >= FEWEST_HELDOUT_ROWS else max(heldout_fraction, MOST_LOST_SHARE)
        copies = set(copies_of[candidate].tolist()) - lost
        if not copies or len(lost) + len(copies) <= share * rows:
            chosen.append(candidate)
            lost |= copies
    return chosen or sorted(candidates, key=lambda candidate: len(copies_of[candidate]))[:1]
