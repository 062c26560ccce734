"""Turns each group of tokenized parts into one file of training samples and one of held-out samples."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from bert_core.files import write_text
from bert_core.settings import Settings
from corpus.filters import selection
from corpus.filters.drops import Drops
from corpus.filters.selection import TokenizedPart
from corpus.samples.chunks_and_pairs import make_samples
from corpus.samples.masking import Masker, scramble
from corpus.samples.part_files import flushing, write_part
from corpus.samples.ragged_arrays import count_values, flatten, take_rows, to_numpy
from corpus.samples.stored_masks import with_masks
from corpus.shards import HELDOUT, HELDOUT_DOCUMENTS, INPUT_IDS, NEXT_SENTENCE_LABEL, TRAIN, write_samples
from corpus.tokenizer.files import Vocabulary

GROUP_TOKENS = 1_500_000
"""Small parts are pooled up to this size, so that a pair's random segment has many documents to come from."""
HISTOGRAM_BARS = 8


class SampleGroup(NamedTuple):
    number: int
    parts: list[TokenizedPart]
    repetition: int
    """Each pass over the documents is a group of its own, so that memory does not grow with duplicates or weights."""


class GroupCounts(BaseModel):
    sizes: dict[str, int]
    """The sizes of the group's files show whether a broken attempt left them whole."""
    totals: dict[str, int]
    drops: Drops
    lengths: list[int]
    token_counts: list[int]


def groups_of(parts: list[TokenizedPart], settings: Settings) -> list[SampleGroup]:
    pools: list[list[TokenizedPart]] = [[]]
    tokens = 0
    for part in parts:
        if tokens >= GROUP_TOKENS:
            pools.append([])
            tokens = 0
        pools[-1].append(part)
        tokens += part.tokens.counters["tokens"]
    if len(pools) > 1 and tokens < GROUP_TOKENS // 4:
        leftover = pools.pop()
        pools[-1] += leftover
    passes = [(pool, np.ceil(max(part.weight for part in pool) * settings.samples.passes)) for pool in pools]
    repeated = [(pool, repetition) for pool, count in passes for repetition in range(int(count))]
    return [SampleGroup(number, *group) for number, group in enumerate(repeated)]


@dataclass(frozen=True)
class Sampler:
    folder: Path
    scratch: Path
    settings: Settings
    vocabulary: Vocabulary
    rotation: int = 0
    """Where a weight takes only a share of the documents, each rotation moves on to the next such share."""

    def __call__(self, group: SampleGroup) -> Path:
        """Returns the file of the group's counters. It is written last, so a rerun does only the missing groups."""
        finished = self.scratch / f"group-{group.number}.json"
        sizes = GroupCounts.model_validate_json(finished.read_bytes()).sizes if finished.exists() else {}
        if not sizes or sizes != self._sizes(map(self.folder.joinpath, sizes)):
            with flushing() as flush:
                counts = self._make(group, flush).model_dump_json()
            write_text(finished, counts)
        return finished

    def _sizes(self, files: Iterable[Path]) -> dict[str, int]:
        return {str(file.relative_to(self.folder)): file.stat().st_size for file in files if file.exists()}

    def _make(self, group: SampleGroup, flush: Callable[[Path], None]) -> GroupCounts:
        drops = Drops()
        documents, heldout_documents = self._documents(group, drops)
        seed = f"{self.settings.samples.seed}/{group.number}"
        train = make_samples(documents, self.settings.samples, self.vocabulary, seed)
        name = f"part-{group.number:05}.parquet"
        written = [(self.folder / TRAIN / name).with_suffix(".arrow")]
        samples = train.table
        if self.settings.samples.static_masks:
            masker = Masker.of(self.vocabulary, self.settings.train)
            samples = with_masks(samples, masker, self.settings.samples.seed << 32 | group.number)
        write_part(samples, written[0])
        flush(written[0])

        heldout = make_samples(heldout_documents, self.settings.samples, self.vocabulary, seed)
        drops.add("tokens: no room in a pair", count=train.dropped_tokens + heldout.dropped_tokens)
        if len(heldout_documents):
            written += [self.folder / HELDOUT / name, self.folder / HELDOUT_DOCUMENTS / name]
            write_samples(heldout.table, written[1])
            pq.write_table(heldout_documents.select(["ids"]), written[2], compression="zstd")
        for file in written[1:]:
            flush(file)

        ids, lengths = flatten(train.table[INPUT_IDS])
        totals = {
            "documents": len(documents) + len(heldout_documents) if not group.repetition else 0,
            "heldout_documents": len(heldout_documents),
            "train_samples": len(train.table),
            "heldout_samples": len(heldout.table),
            "train_tokens": len(ids),
            "heldout_tokens": len(flatten(heldout.table[INPUT_IDS])[0]),
        }
        if NEXT_SENTENCE_LABEL in train.table.column_names:
            totals["random_pairs"] = int(to_numpy(train.table[NEXT_SENTENCE_LABEL]).sum())
        bars = (lengths - 1) * HISTOGRAM_BARS // self.settings.samples.length
        histogram = np.bincount(bars, minlength=HISTOGRAM_BARS).tolist()
        counts = count_values(ids, self.vocabulary.size).tolist()
        sizes = self._sizes(written)
        return GroupCounts(sizes=sizes, totals=totals, drops=drops, lengths=histogram, token_counts=counts)

    def _documents(self, group: SampleGroup, drops: Drops) -> tuple[pa.Table, pa.Table]:
        """Returns the training and the held-out documents. A weight of 2.5 gives each two passes, and half a third."""
        train, heldout = [], []
        for part in group.parts:
            documents, verdicts = part.read()
            hashes = to_numpy(documents["split_hash"])
            is_training, is_heldout = verdicts == selection.TRAINING, verdicts == selection.HELDOUT
            passes = part.weight * self.settings.samples.passes
            is_used = (scramble(hashes) / 2**64 - self.rotation * passes % 1) % 1 < passes - group.repetition
            train.append(take_rows(documents, np.flatnonzero(is_training & is_used)))
            heldout.append(take_rows(documents, np.flatnonzero(is_heldout & (group.repetition == 0))))
            if group.repetition == 0:
                unused = to_numpy(documents["length"])[is_training & ~is_used]
                drops.add("documents: a weight below 1", count=len(unused))
                drops.add("tokens: a weight below 1", count=int(unused.sum()))
        return pa.concat_tables(train), pa.concat_tables(heldout)
