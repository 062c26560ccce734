"""Which tokenized documents become samples: none that is empty, a copy, or a quotation of the evaluation set."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from bert_core.errors import UserError
from bert_core.settings import CorpusSettings
from bert_core.storage.store import Output
from corpus.filters.drops import MAX_EXAMPLES, Drops
from corpus.filters.duplicates import find_duplicates
from corpus.samples.arrays import to_arrow, to_numpy
from corpus.samples.parts import read_part
from corpus.tokenizer.encode import TOKENS_FILE, TextPart

REASONS = {1: "no tokens", 2: "duplicate", 3: "overlaps the evaluation set"}
KEPT, EMPTY, DUPLICATE, OVERLAPPING = 0, *REASONS


@dataclass(frozen=True)
class Part:
    text: TextPart
    tokens: Output
    weight: float
    overlapping_rows: list[int]
    verdicts: Path
    """A byte for each document. It is on disk so that memory does not follow the corpus."""

    @property
    def sides(self) -> Path:
        """The file with the split hash that counts for each document, which for a copy is that of the first one."""
        return self.verdicts.with_suffix(".sides")

    def read(self) -> tuple[pa.Table, np.ndarray]:
        """Returns the documents, and which of them are kept."""
        documents = read_part(self.tokens.read_file(TOKENS_FILE))
        column, sides = documents.column_names.index("split_hash"), to_arrow(np.fromfile(self.sides, np.uint64))
        return documents.set_column(column, "split_hash", sides), np.fromfile(self.verdicts, np.uint8) == KEPT


def select(parts: list[Part], corpus: CorpusSettings, drops: Drops, least_limit: int = 0) -> int:
    """Writes the verdicts and counts the drops. Returns the greatest hash of a document that is held out."""
    files = [part.tokens.read_file(TOKENS_FILE) for part in parts]
    for part, file in zip(parts, files, strict=True):
        to_numpy(read_part(file)["split_hash"]).tofile(part.sides)
        verdicts = np.full(part.tokens.counters["documents"], KEPT, np.uint8)
        verdicts[part.overlapping_rows] = OVERLAPPING
        verdicts.tofile(part.verdicts)
    for copies in find_duplicates(files, sum(part.tokens.counters["documents"] for part in parts)):
        if corpus.deduplicate:
            _overwrite(parts[copies.part].verdicts, copies.rows, np.uint8(DUPLICATE))
        else:
            _overwrite(parts[copies.part].sides, copies.rows, copies.split_hashes)

    extremes: list[int] = []
    for part, file in zip(parts, files, strict=True):
        documents = read_part(file)
        lengths, verdicts = to_numpy(documents["length"]), np.fromfile(part.verdicts, np.uint8)
        verdicts[lengths == 0] = EMPTY
        verdicts.tofile(part.verdicts)
        _count_drops(part, verdicts, lengths, drops)
        if len(hashes := np.fromfile(part.sides, np.uint64)[verdicts == KEPT]):
            extremes += [int(hashes.min()), int(hashes.max())]
    return _heldout_limit(extremes, max(limit_of(corpus), least_limit), drops)


def limit_of(corpus: CorpusSettings) -> int:
    return int(corpus.heldout_fraction * 2**64)


def _overwrite(file: Path, rows: np.ndarray, values: np.ndarray | np.generic) -> None:
    content = np.fromfile(file, values.dtype)
    content[rows] = values
    content.tofile(file)


def _count_drops(part: Part, verdicts: np.ndarray, lengths: np.ndarray, drops: Drops) -> None:
    for verdict, why in REASONS.items():
        rows = np.flatnonzero(verdicts == verdict)
        drops.add(f"documents: {why}", count=len(rows))
        drops.add(f"tokens: {why}", count=int(lengths[rows].sum()))
        if len(rows) and len(drops.examples.get(f"documents: {why}", [])) < MAX_EXAMPLES:
            for text in part.text.read()["text"].take(to_arrow(rows[:MAX_EXAMPLES])).to_pylist():
                drops.add(f"documents: {why}", text, count=0)


def _heldout_limit(extremes: list[int], wanted: int, drops: Drops) -> int:
    """The share asked for, but never none and never all."""
    if len(set(extremes)) < 2:
        raise UserError(
            f"The corpus has {'only one distinct' if extremes else 'no usable'} document"
            f"{drops.aside()}, and one must be held out. Add more text, "
            "or cut plain text into documents with --set corpus.text_documents=blocks or lines."
        )
    return min(max(wanted, min(extremes)), max(extremes) - 1)
