"""Adds up statistics of shards, one table of rows at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from corpus.samples.ragged_arrays import flatten, to_numpy
from corpus.samples.stored_masks import has_masks
from corpus.shards import BIN, INPUT_IDS, MASKED_LABELS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT


@dataclass
class Survey:
    """Counts, sums and maxima over some rows. The sums of ids serve as checksums that ignore the rows' order."""

    rows: int = 0
    tokens: int = 0
    token_id_sum: int = 0
    masked: int = 0
    masked_label_sum: int = 0
    random_next: int = 0
    pairs: int = 0
    longest: int = 0
    most_masked: int = 0
    highest_id: int = 0
    bin_rows: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        ids, lengths = flatten(rows[INPUT_IDS])
        labels, counts = flatten(rows[MASKED_LABELS]) if has_masks(rows) else (ids[:0], lengths[:0])
        has_pairs = SECOND_SEGMENT in rows.column_names
        bins = np.bincount(to_numpy(rows[BIN])).tolist() if BIN in rows.column_names else []
        return cls(
            rows=len(rows),
            tokens=len(ids),
            token_id_sum=int(ids.sum(dtype=np.int64)),
            masked=len(labels),
            masked_label_sum=int(labels.sum(dtype=np.int64)),
            random_next=int(to_numpy(rows[NEXT_SENTENCE_LABEL]).sum()) if has_pairs else 0,
            pairs=int((to_numpy(rows[SECOND_SEGMENT]) < lengths).sum()) if has_pairs else 0,
            longest=int(lengths.max(initial=0)),
            most_masked=int(counts.max(initial=0)),
            highest_id=int(max(ids.max(initial=0), labels.max(initial=0))),
            bin_rows=Counter({number: count for number, count in enumerate(bins) if count}),
        )

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        total = cls()
        for part in parts:
            for name, value in vars(part).items():
                so_far = getattr(total, name)
                is_maximum = name in ("longest", "most_masked", "highest_id")
                setattr(total, name, max(so_far, value) if is_maximum else so_far + value)
        return total
