"""Applies the document filters, and divides the documents that remain into training and held-out ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_core.storage.store import Output
from corpus.filters import duplicates, overlap
from corpus.filters.base import DroppedRows, Filter, FilterInput
from corpus.filters.drops import MAX_EXAMPLES, Drops
from corpus.samples.part_files import read_part
from corpus.samples.ragged_arrays import to_arrow, to_numpy
from corpus.tokenizer.encode import TOKENS_FILE, TextPart


def _find_empty(corpus: FilterInput) -> Iterator[DroppedRows]:
    return enumerate(np.flatnonzero(to_numpy(read_part(file)["length"]) == 0) for file in corpus.token_files)


FILTERS = [
    Filter("empty", "no tokens", _find_empty),
    Filter("duplicates", "duplicate", duplicates.find_duplicates, is_on=lambda settings: settings.deduplicate),
    Filter("overlap", overlap.REASON, overlap.find_overlap, version=overlap.VERSION),
]
"""A document that several filters find is counted under the first of them."""
KEPT = 255
"""The verdict on a document that no filter found. Any other verdict is an index into `FILTERS`."""


@dataclass(frozen=True)
class TokenizedPart:
    """A part of the corpus's documents, with their token ids and with what `select` decided about each."""

    text: TextPart
    tokens: Output
    weight: float
    verdicts: Path
    """A file with one byte for each document. It is on disk so that memory does not grow with the corpus."""

    @property
    def split_hashes(self) -> Path:
        """The file with the hash that decides whether each document is held out. Copies share the first one's."""
        return self.verdicts.with_suffix(".hashes")

    def read(self) -> tuple[pa.Table, np.ndarray]:
        """Returns the documents, and a mask of those that are kept."""
        documents = read_part(self.tokens.read_file(TOKENS_FILE))
        column, hashes = documents.column_names.index("split_hash"), np.fromfile(self.split_hashes, np.uint64)
        return documents.set_column(column, "split_hash", to_arrow(hashes)), np.fromfile(self.verdicts, "u1") == KEPT


def filter_versions(settings: CorpusSettings) -> dict[str, int]:
    """Returns the versions of the filters that are on, by name, for the key of preprocess."""
    return {each.name: each.version for each in FILTERS if each.version and each.is_on(settings)}


def limit_of(settings: CorpusSettings) -> int:
    """Returns the split hash up to which the settings hold documents out."""
    return int(settings.heldout_fraction * 2**64)


def select(parts: list[TokenizedPart], corpus: FilterInput, drops: Drops, least_limit: int = 0) -> int:
    """Writes each part's verdicts and split hashes, counts the drops, and returns the greatest held-out hash."""
    for part, file in zip(parts, corpus.token_files, strict=True):
        to_numpy(read_part(file)["split_hash"]).tofile(part.split_hashes)
        np.full(part.tokens.counters["documents"], KEPT, np.uint8).tofile(part.verdicts)
    for verdict, each in reversed(list(enumerate(FILTERS))):
        if each.is_on(corpus.settings):
            for number, rows in each.find(corpus):
                _overwrite(parts[number].verdicts, rows, np.uint8(verdict))
    if not corpus.settings.deduplicate:
        for copies in duplicates.find_copies(corpus.token_files):
            _overwrite(parts[copies.part].split_hashes, copies.rows, copies.split_hashes)

    extremes: list[int] = []
    for part, file in zip(parts, corpus.token_files, strict=True):
        verdicts = np.fromfile(part.verdicts, np.uint8)
        _count_drops(part.text, verdicts, to_numpy(read_part(file)["length"]), drops)
        if len(hashes := np.fromfile(part.split_hashes, np.uint64)[verdicts == KEPT]):
            extremes += [int(hashes.min()), int(hashes.max())]
    if len(set(extremes)) < 2:
        raise UserError(
            f"The corpus has {'only one distinct' if extremes else 'no usable'} document"
            f"{drops.aside()}, and one must be held out. Add more text, "
            "or cut plain text into documents with --set corpus.text_documents=blocks or lines."
        )
    # At least one document is held out, and at least one is not.
    return min(max(limit_of(corpus.settings), least_limit, min(extremes)), max(extremes) - 1)


def _overwrite(file: Path, rows: np.ndarray | list[int], values: np.ndarray | np.generic) -> None:
    if len(rows):
        content = np.fromfile(file, values.dtype)
        content[rows] = values
        content.tofile(file)


def _count_drops(part: TextPart, verdicts: np.ndarray, lengths: np.ndarray, drops: Drops) -> None:
    for verdict, each in enumerate(FILTERS):
        rows, reason = np.flatnonzero(verdicts == verdict), f"documents: {each.reason}"
        drops.add(reason, count=len(rows))
        drops.add(f"tokens: {each.reason}", count=int(lengths[rows].sum()))
        if len(rows) and len(drops.examples.get(reason, [])) < MAX_EXAMPLES:
            for text in part.read()["text"].take(to_arrow(rows[:MAX_EXAMPLES])).to_pylist():
                drops.add(reason, text, count=0)
