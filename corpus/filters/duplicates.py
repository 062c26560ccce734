"""Finds every later copy of a document, over all parts, in linear time and in memory that does not grow."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from corpus.filters.base import FilterInput
from corpus.filters.on_disk import in_key_order
from corpus.samples.part_files import read_part


class Copies(NamedTuple):
    """The numbers of documents that repeat an earlier one, and for each the number of the first that has its text."""

    documents: np.ndarray
    firsts: np.ndarray


def find_duplicates(corpus: FilterInput) -> Iterator[np.ndarray]:
    return (copies.documents for copies in find_copies(corpus))


def find_copies(corpus: FilterInput) -> Iterator[Copies]:
    unfinished = np.zeros((0, 3), np.uint64)
    for batch in in_key_order(_hashes(corpus), corpus.scratch):
        records = np.concatenate([unfinished, batch])
        records = records[np.lexsort((records[:, 1], records[:, 0]))]  # The sort is stable, so the first stays first.
        is_first = np.ones(len(records), bool)
        is_first[1:] = (records[1:, :2] != records[:-1, :2]).any(axis=1)
        firsts = records[is_first]
        yield Copies(records[~is_first, 2], firsts[np.cumsum(is_first) - 1, 2][~is_first])
        unfinished = firsts[firsts[:, 0] == firsts[-1, 0]]  # The next batch may have more copies of the last text.


def _hashes(corpus: FilterInput) -> Iterator[np.ndarray]:
    """Yields a record for each document: the two halves of its text's hash, and its number."""
    for file, rows in zip(corpus.token_files, corpus.rows, strict=True):
        column = read_part(file)["content_hash"].combine_chunks()
        halves = np.frombuffer(column.buffers()[1], np.uint64, 2 * len(column)).reshape(-1, 2)
        yield np.column_stack([halves, np.arange(rows.start, rows.stop, dtype=np.uint64)])
