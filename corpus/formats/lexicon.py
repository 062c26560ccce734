"""Checks shards against a tokenizer's vocabulary, since no format records which one made them."""

import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from bert_core.storage.store import Store
from corpus.samples.ragged_arrays import flatten, offsets_of, strings_of
from corpus.samples.stored_masks import has_masks, stored_masks
from corpus.shards import INPUT_IDS
from corpus.tokenizer.files import load_tokenizer, load_vocabulary
from corpus.tokenizer.importing import import_tokenizer

ENOUGH_TARGETS, LEAST_MASK_SHARE = 100, 0.3
"""Every known tool shows [MASK] at 80% of the masked positions."""
ENOUGH_UNUSED, MOST_UNUSED_SHARE = 20, 0.05
"""The cased BERT's punctuation has the ids that the uncased one leaves unused."""


class Lexicon:
    """A tokenizer's special ids and the text of each token, which reading and writing shards needs."""

    def __init__(self, tokenizer: Path) -> None:
        self.vocabulary = load_vocabulary(tokenizer)
        tokens = {index: token for token, index in load_tokenizer(tokenizer).get_vocab().items()}
        self.tokens = [tokens.get(index) for index in range(self.vocabulary.size)]
        self._is_unused = np.array([bool(re.fullmatch(r"\[unused\d+]", token or "")) for token in self.tokens])

    @classmethod
    def named(cls, source: str) -> Self:
        """Loads the vocabulary from anything that --tokenizer takes."""
        with tempfile.TemporaryDirectory() as scratch:
            return cls(import_tokenizer(Store(Path(scratch)), source).folder)

    @cached_property
    def pieces(self) -> pa.Array:
        return pa.array(self.tokens, pa.string())

    @cached_property
    def pieces_and_spaces(self) -> pa.Array:
        return strings_of([f"{token} " if token else "" for token in self.tokens])

    def misfit(self, rows: pa.Table) -> str | None:
        """Returns the evidence that another vocabulary made these rows, or None if there is none."""
        vocabulary, (ids, lengths) = self.vocabulary, flatten(rows[INPUT_IDS])
        masked = stored_masks(rows) if has_masks(rows) else None
        if (highest := max(ids.max(), masked.labels.max(initial=0) if masked else 0)) >= vocabulary.size:
            return f"it has the id {highest:,}, and the vocabulary only {vocabulary.size:,} tokens"
        offsets = offsets_of(lengths)
        if (ids[offsets[:-1]] != vocabulary.cls).any() or (ids[offsets[1:] - 1] != vocabulary.sep).any():
            return f"its rows do not start with [CLS], id {vocabulary.cls}, and end with [SEP], id {vocabulary.sep}"
        shown = ids[masked.positions] if masked else ids[:0]
        if len(shown) >= ENOUGH_TARGETS and (shown == vocabulary.mask).mean() < LEAST_MASK_SHARE:
            return f"its masked positions do not hold [MASK], id {vocabulary.mask}"
        unused = ids[self._is_unused.take(ids)]
        if len(unused) > MOST_UNUSED_SHARE * len(ids) and len(np.unique(unused)) >= ENOUGH_UNUSED:
            return f"{len(unused) / len(ids):.0%} of its tokens would be [unused] ones"
        return None
