"""Finds the documents that quote the evaluation set, whatever their case, spacing, punctuation and Unicode form.

Both sides are reduced to their letters and digits. A document overlaps if it shares 64 bytes of those with any part of
a dev text, about 13 English words, or has the whole of a shorter one. A dev text under 40 bytes is too common to tell,
so it counts only where it is the whole document.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from bert_core.files import json_digest
from corpus.filters.base import FilterInput
from corpus.filters.normal_form import letters_of
from corpus.filters.passage_index import BLOCK_BYTES, STRIDE, Matches, PassageIndex
from corpus.samples.queries import AFTER_TITLE, split_query

VERSION = 2
REASON = "overlaps the evaluation set"
OVERLAP_BYTES, SHORTEST_SENTENCE_BYTES = 64, 40


def find_overlap(corpus: FilterInput) -> Iterable[np.ndarray]:
    if not corpus.dev_texts:
        return []
    find = functools.partial(quoting_rows, corpus.dev_texts)
    return corpus.search_texts(find, VERSION, {"dev": json_digest(corpus.dev_texts)}, "Decontaminating")


def quoting_rows(dev_texts: tuple[str, ...], texts: list[str]) -> list[int]:
    """A title or a query that an embedder would train on is also looked at by itself, since it may be short."""
    queried = [row for row, text in enumerate(texts) if AFTER_TITLE in text]
    documents = list(map(letters_of, [*texts, *(split_query(texts[row]).query for row in queried)]))
    rows = [*range(len(texts)), *queried]
    return sorted({rows[found] for found in _dev_texts(dev_texts).quoted_by(documents, PassageIndex(documents))})


class DevTexts:
    """The letters of the dev set's texts. They are streamed past an index of the documents, so any number fits."""

    def __init__(self, letters: Iterable[bytes]) -> None:
        distinct = dict.fromkeys(filter(None, letters))
        self._short = {text for text in distinct if len(text) < SHORTEST_SENTENCE_BYTES}
        self._pieces = [piece for text in distinct if text not in self._short for piece in _pieces_of(text)]

    def quoted_by(self, documents: list[bytes], index: PassageIndex) -> list[int]:
        """Returns the numbers of the documents that overlap, given their letters and the index of those."""
        found = {row for row, text in enumerate(documents) if len(text) < OVERLAP_BYTES and text in self._short}
        for matches in index.matches(self._pieces):
            runs, lengths = self._runs_at(matches)
            firsts, once = np.unique(matches.first_entries, return_index=True)
            rows, offsets = index.places(firsts, matches.counts[once])
            for row, offset in zip(rows.tolist(), offsets.tolist(), strict=True):
                text = documents[row]
                if row not in found and any(
                    text[start : start + length] in runs
                    for start in _starts_before(offset)
                    for length in lengths.get(text[start : start + SHORTEST_SENTENCE_BYTES], ())
                ):
                    found.add(row)
        return sorted(found)

    def _runs_at(self, matches: Matches) -> tuple[set[bytes], dict[bytes, set[int]]]:
        """Returns the runs that these matches could be the start of, and the runs' lengths by their first 40 bytes."""
        runs: set[bytes] = set()
        for number, offset in zip(matches.text_numbers.tolist(), matches.offsets.tolist(), strict=True):
            piece = self._pieces[number]
            last = max(0, len(piece) - OVERLAP_BYTES)
            runs.update(piece[start : start + OVERLAP_BYTES] for start in _starts_before(offset) if start <= last)
        lengths = defaultdict(set)
        for run in runs:
            lengths[run[:SHORTEST_SENTENCE_BYTES]].add(len(run))
        return runs, lengths


@functools.lru_cache(maxsize=1)
def _dev_texts(sentences: tuple[str, ...]) -> DevTexts:
    return DevTexts(map(letters_of, sentences))


def _pieces_of(text: bytes) -> Iterator[bytes]:
    """Cuts a very long text so that each of its runs lies whole in one piece."""
    for start in range(0, max(1, len(text) - OVERLAP_BYTES + 1), BLOCK_BYTES):
        yield text[start : start + BLOCK_BYTES + OVERLAP_BYTES - 1]


def _starts_before(offset: int) -> range:
    """Returns where a run can start if its first indexed byte is at `offset`."""
    return range(max(0, offset - STRIDE + 1), offset + 1)
