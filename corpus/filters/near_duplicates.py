"""Finds near copies over all parts, by locality-sensitive hashing of the documents' MinHash sketches.

Documents that agree in a whole band of bins are candidates, and only those are compared. A document has a bounded
number of candidates in each band, so the time stays linear even if thousands of documents share a template.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bert_core.cluster.parallel import map_parts
from corpus.filters.base import FilterInput
from corpus.filters.minhash import BINS, SIGNATURE, SKETCH_FILE, Sketches, similarity, sketch
from corpus.filters.on_disk import DiskArray, in_key_order
from corpus.samples.ragged_arrays import positions_within

VERSION = 1
HELDOUT_SIMILARITY = 0.7
"""Held-out documents are guarded from this estimate on, so that few pairs with a true similarity of 0.8 slip by."""
LEAST_RECALL = 0.94
"""Bands are as wide as they can be while a pair at the very threshold becomes a candidate with this probability."""
EARLIER_CANDIDATES, TRAINING_CANDIDATES = 4, 16
DOCUMENTS_AT_ONCE = 16_384

Chooser = Callable[[range], np.ndarray]
"""Returns a mask that says which of the documents with these numbers belong to some set."""


class Conflicts(NamedTuple):
    """The documents on each side of the split that must give way to a near copy on the other."""

    heldout: np.ndarray
    training: np.ndarray


class NearCopies:
    """Searches the sketches of a corpus. Documents are known by their numbers in the whole corpus."""

    def __init__(self, files: list[Path], rows: list[range], scratch: Path) -> None:
        self._parts = list(zip(files, rows, strict=True))
        self._scratch = scratch
        signatures = (sketches.signatures() for sketches, _ in self._blocks())
        self._signatures = DiskArray.written(scratch / "signatures", SIGNATURE, signatures)

    @classmethod
    def of(cls, corpus: FilterInput) -> "NearCopies":
        """Sketches the parts that have no stored sketches yet."""
        outputs = map_parts(partial(sketch, corpus.store), corpus.texts, "Sketching", "parts")
        return cls([output.read_file(SKETCH_FILE) for output in outputs], corpus.rows, corpus.scratch)

    def of_earlier_documents(self, threshold: float, is_kept: Chooser) -> Iterator[np.ndarray]:
        """Yields the documents that are similar to an earlier one that stays.

        A copy of a copy stays if it is no longer similar to the original, or a text that changes a little at a time
        would lose all but its first version.
        """
        own_numbers = (np.arange(rows.start, rows.stop) for _, rows in self._parts)
        originals = DiskArray.written(self._scratch / "originals", np.dtype(np.uint64), own_numbers)
        candidates = map(_with_earlier_documents, self._by_band(threshold, is_kept))
        for pairs in self._similar(candidates, threshold):
            original_of = dict(zip(pairs[:, 1].tolist(), originals.take(pairs[:, 1]).tolist(), strict=True))
            copies = []
            for later, its_pairs in groupby(pairs.tolist(), itemgetter(0)):
                similar = {earlier for _, earlier in its_pairs}
                for original in sorted({original_of[earlier] for earlier in similar}):
                    if (
                        original in similar
                        or similarity(*self._signatures.take(np.array([later, original]))) >= threshold
                    ):
                        original_of[later] = original
                        copies.append(later)
                        break
            originals.put(np.array(copies), np.array([original_of[copy] for copy in copies]))
            yield np.array(copies, np.uint64)

    def across_split(self, threshold: float, is_kept: Chooser, is_heldout: Chooser) -> Iterator[Conflicts]:
        """Yields the documents that must give way so that no held-out document is similar to one in training.

        Of such a pair, the earlier document wins, so a corpus that grows keeps its held-out documents. But a document
        among a crowd of similar ones is not held out, since that would take the whole crowd out of training.
        """
        candidates = map(_with_training_documents, self._by_band(threshold, is_kept, is_heldout))
        for pairs in self._similar(candidates, threshold):
            heldout, training, is_crowded = pairs.T
            given_up = np.unique(heldout[(training < heldout) | (is_crowded == 1)])
            yield Conflicts(given_up, np.unique(training[~np.isin(heldout, given_up)]))

    def _blocks(self) -> Iterator[tuple[Sketches, range]]:
        for file, rows in self._parts:
            for start in range(0, len(rows), DOCUMENTS_AT_ONCE):
                block = slice(start, start + DOCUMENTS_AT_ONCE)
                yield Sketches.read(file, block), rows[block]

    def _by_band(self, threshold: float, is_kept: Chooser, *marks: Chooser) -> Iterator[np.ndarray]:
        """Yields a record for each band of each kept document, in order: the band's key, the document and any marks."""
        width = next(each for each in (8, 4, 2) if 1 - (1 - threshold**each) ** (BINS // each) >= LEAST_RECALL)

        def records() -> Iterator[np.ndarray]:
            for sketches, numbers in self._blocks():
                keys, rows = sketches.bands(width)
                columns = [keys, rows + numbers.start, *(mark(numbers)[rows] for mark in marks)]
                yield np.column_stack([column.astype(np.uint64) for column in columns])[is_kept(numbers)[rows]]

        return in_key_order(records(), self._scratch)

    def _similar(self, candidates: Iterable[np.ndarray], threshold: float) -> Iterator[np.ndarray]:
        """Yields those records whose first two columns are similar documents, in the order of the first."""
        for pairs in in_key_order(map(_distinct, candidates), self._scratch):
            pairs = _distinct(pairs)
            blocks = np.array_split(pairs, len(pairs) // DOCUMENTS_AT_ONCE + 1)
            estimates = [similarity(*map(self._signatures.take, block.T[:2])) for block in blocks]
            yield pairs[np.concatenate(estimates) >= threshold]


def _with_earlier_documents(bands: np.ndarray) -> np.ndarray:
    """Pairs each document with the last few before it that have the same band."""
    keys, documents = bands.T
    steps = range(1, EARLIER_CANDIDATES + 1)
    return np.concatenate(
        [np.column_stack([documents[step:], documents[:-step]])[keys[step:] == keys[:-step]] for step in steps]
    )


def _with_training_documents(bands: np.ndarray) -> np.ndarray:
    """Pairs each held-out document with the nearest training documents of its band, and notes if there are more."""
    is_heldout = bands[:, 2] == 1
    heldout, training = bands[is_heldout], bands[~is_heldout]
    firsts, ends = (np.searchsorted(training[:, 0], heldout[:, 0], side) for side in ("left", "right"))
    counts = np.minimum(ends - firsts, TRAINING_CANDIDATES)
    starts = np.clip(np.cumsum(~is_heldout)[is_heldout] - TRAINING_CANDIDATES // 2, firsts, ends - counts)
    others = training[np.repeat(starts, counts) + positions_within(counts), 1]
    return np.column_stack([np.repeat(heldout[:, 1], counts), others, np.repeat(ends - firsts > counts, counts)])


def _distinct(records: np.ndarray) -> np.ndarray:
    records = records[np.lexsort(records.T[::-1])]
    is_new = np.ones(len(records), bool)
    is_new[1:] = (records[1:] != records[:-1]).any(axis=1)
    return records[is_new]
