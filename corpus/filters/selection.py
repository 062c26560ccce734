"""Applies the document filters, and divides the documents that remain into training and held-out ones."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_core.storage.store import Output
from corpus.filters import duplicates, minhash, near_duplicates, overlap
from corpus.filters.base import Filter, FilterInput
from corpus.filters.drops import MAX_EXAMPLES, Drops
from corpus.filters.near_duplicates import HELDOUT_SIMILARITY, NearCopies
from corpus.filters.on_disk import DiskArray
from corpus.samples.part_files import read_part
from corpus.samples.ragged_arrays import to_arrow, to_numpy
from corpus.tokenizer.encode import TOKENS_FILE


def _find_empty(corpus: FilterInput) -> Iterator[np.ndarray]:
    for file, rows in zip(corpus.token_files, corpus.rows, strict=True):
        yield rows.start + np.flatnonzero(to_numpy(read_part(file)["length"]) == 0)


FILTERS = [
    Filter("empty", "no tokens", _find_empty),
    Filter("duplicates", "duplicate", duplicates.find_duplicates, is_on=lambda settings: settings.deduplicate),
    Filter("overlap", overlap.REASON, overlap.find_overlap, version=overlap.VERSION),
]
"""A document that several filters find is counted under the first of them."""
NEAR_COPY, ACROSS_SPLIT, TRAINING, HELDOUT = 252, 253, 254, 255
"""Any other verdict on a document is an index into `FILTERS`. Near copies are sought among what those have left."""
NEAR_COPY_REASONS = {
    NEAR_COPY: "near duplicate",
    ACROSS_SPLIT: "a near copy is on the other side of the held-out split",
}
GREATEST_RAISED_LIMIT = 2**63
"""If no document can be held out, the held-out limit is raised as far as this hash, which covers half the corpus."""


@dataclass(frozen=True)
class Selection:
    """What was decided about each document of the corpus."""

    verdicts: DiskArray
    split_hashes: DiskArray
    """Documents with the least of these hashes are held out. Exact copies share the first one's."""

    def is_kept(self, rows: range) -> np.ndarray:
        return self.verdicts.read(rows) >= TRAINING

    def is_heldout(self, rows: range) -> np.ndarray:
        return np.asarray(self.verdicts.read(rows) == HELDOUT)

    def decide(self, found: Iterable[np.ndarray], verdict: int) -> None:
        for documents in found:
            self.verdicts.put(documents, verdict)

    def split_at(self, limit: int, parts: list[range]) -> None:
        """Holds out the documents whose hash is at most `limit`, undoing any earlier split."""
        for rows in parts:
            verdicts = self.verdicts.read(rows)
            sides = np.where(self.split_hashes.read(rows) <= np.uint64(limit), HELDOUT, TRAINING)
            self.verdicts.write(rows, np.where(verdicts >= ACROSS_SPLIT, sides, verdicts))

    def has_any(self, verdict: int, parts: list[range]) -> bool:
        return any(verdict in self.verdicts.read(rows) for rows in parts)

    def extreme_hashes(self, parts: list[range]) -> list[int]:
        """Returns the least and the greatest split hash of the kept documents, as far as there are such."""
        kept = (self.split_hashes.read(rows)[self.is_kept(rows)] for rows in parts)
        extremes = sorted({int(each) for hashes in kept if len(hashes) for each in (hashes.min(), hashes.max())})
        return extremes[:1] + extremes[1:][-1:]


@dataclass(frozen=True)
class TokenizedPart:
    """A part of the corpus's documents, with their token ids and with what `select` decided about each."""

    tokens: Output
    weight: float
    rows: range
    selection: Selection

    def read(self) -> tuple[pa.Table, np.ndarray]:
        """Returns the documents, and the verdict on each."""
        documents = read_part(self.tokens.read_file(TOKENS_FILE))
        column, hashes = documents.column_names.index("split_hash"), self.selection.split_hashes.read(self.rows)
        return documents.set_column(column, "split_hash", to_arrow(hashes)), self.selection.verdicts.read(self.rows)


class Split(NamedTuple):
    limit: int
    """This is the greatest split hash that is held out."""
    has_near_copies: bool
    """This is true only if all documents are so alike that none could be held out without one."""


def filter_versions(settings: CorpusSettings) -> dict[str, int]:
    """Returns the versions of the filters that are on, by name, for the key of preprocess."""
    versions = {each.name: each.version for each in FILTERS if each.version and each.is_on(settings)}
    return versions | {"minhash": minhash.VERSION, "near duplicates": near_duplicates.VERSION}


def limit_of(settings: CorpusSettings) -> int:
    """Returns the split hash up to which the settings hold documents out."""
    return int(settings.heldout_fraction * 2**64)


def select(corpus: FilterInput, drops: Drops, least_limit: int = 0) -> tuple[Selection, Split]:
    """Decides which documents are kept and which of those are held out, and counts the others in `drops`."""
    settings, selection = corpus.settings, _keeping_all(corpus)
    for verdict, each in reversed(list(enumerate(FILTERS))):
        if each.is_on(settings):
            selection.decide(each.find(corpus), verdict)
    if not settings.deduplicate:
        for copies in duplicates.find_copies(corpus):
            selection.split_hashes.put(copies.documents, selection.split_hashes.take(copies.firsts))
    near_copies = NearCopies.of(corpus)
    if settings.near_duplicates:
        selection.decide(near_copies.of_earlier_documents(settings.near_duplicates, selection.is_kept), NEAR_COPY)

    if len(extremes := selection.extreme_hashes(corpus.rows)) < 2:
        _count_drops(corpus, selection, drops)
        raise UserError(
            f"The corpus has {'only one distinct' if extremes else 'no usable'} document"
            f"{drops.aside()}, and one must be held out. Add more text, "
            "or cut plain text into documents with --set corpus.text_documents=blocks or lines."
        )
    # At least one document is held out, and at least one is not.
    limit = min(max(limit_of(settings), least_limit, extremes[0]), extremes[1] - 1)
    split = _split_without_near_copies(corpus, selection, near_copies, limit)
    _count_drops(corpus, selection, drops)
    return selection, split


def _keeping_all(corpus: FilterInput) -> Selection:
    verdicts = (np.full(len(rows), TRAINING) for rows in corpus.rows)
    hashes = (to_numpy(read_part(file)["split_hash"]) for file in corpus.token_files)
    return Selection(
        DiskArray.written(corpus.scratch / "verdicts", np.dtype(np.uint8), verdicts),
        DiskArray.written(corpus.scratch / "split-hashes", np.dtype(np.uint64), hashes),
    )


def _split_without_near_copies(corpus: FilterInput, selection: Selection, near_copies: NearCopies, limit: int) -> Split:
    """Splits the documents at the limit. If keeping near copies apart leaves one side empty, the limit is doubled."""
    threshold, tried = min(HELDOUT_SIMILARITY, corpus.settings.near_duplicates or 1), limit
    find_conflicts = partial(near_copies.across_split, threshold, selection.is_kept, selection.is_heldout)
    while tried <= max(limit, GREATEST_RAISED_LIMIT):
        selection.split_at(tried, corpus.rows)
        has_conflicts = False
        for conflicts in find_conflicts():
            selection.decide([conflicts.heldout], TRAINING)
            has_conflicts |= any(map(len, conflicts))
        # Moving a document into training can cause new conflicts. Dropping one cannot, so the second round is the last.
        if has_conflicts:
            selection.decide(map(np.concatenate, find_conflicts()), ACROSS_SPLIT)
        if all(selection.has_any(side, corpus.rows) for side in (HELDOUT, TRAINING)):
            return Split(tried, has_near_copies=False)
        tried = 2 * tried + 1
    selection.split_at(limit, corpus.rows)
    return Split(limit, has_near_copies=True)


def _count_drops(corpus: FilterInput, selection: Selection, drops: Drops) -> None:
    reasons = {verdict: each.reason for verdict, each in enumerate(FILTERS)} | NEAR_COPY_REASONS
    for part, file, numbers in zip(corpus.texts, corpus.token_files, corpus.rows, strict=True):
        verdicts, lengths = selection.verdicts.read(numbers), to_numpy(read_part(file)["length"])
        for verdict, reason in reasons.items():
            rows = np.flatnonzero(verdicts == verdict)
            drops.add(f"documents: {reason}", count=len(rows))
            drops.add(f"tokens: {reason}", count=int(lengths[rows].sum()))
            if len(rows) and len(drops.examples.get(f"documents: {reason}", [])) < MAX_EXAMPLES:
                texts = part.read()["text"]
                for row in rows[:MAX_EXAMPLES].tolist():
                    drops.add(f"documents: {reason}", texts[row].as_py(), count=0)
