"""Masks drawn at training time. Each depends on its sample's seed alone, and not on its neighbours in the batch."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from corpus.arrays import flatten, positions_within
from corpus.shards import INPUT_IDS, NEXT_SENTENCE_LABEL
from corpus.tokenizer import Vocabulary
from training.batch import Batch, long_tensor

MASK_SEED = "mask_seed"
"""The column that the loader adds to the rows."""


def scramble(values: np.ndarray) -> np.ndarray:
    """SplitMix64: equal inputs give equal bits, and near inputs unrelated ones."""
    bits: np.ndarray = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


@dataclass(frozen=True)
class Masker:
    vocabulary: Vocabulary
    rate: float

    def count(self, rows: pa.Table) -> int:
        """How many positions `mask` would choose, without choosing them."""
        ids, lengths = flatten(rows[INPUT_IDS])
        return int(self._budgets(self._is_candidate(ids), lengths).sum())

    def mask(self, rows: pa.Table) -> Batch:
        """Of the chosen tokens, 80% become `[MASK]`, 10% a random token, and 10% stay."""
        ids, lengths = flatten(rows[INPUT_IDS])
        is_candidate = self._is_candidate(ids)
        within = positions_within(lengths)
        bits = scramble(np.repeat(rows[MASK_SEED].to_numpy(), lengths) + within.astype(np.uint64))

        # One sort orders the tokens by row, and within a row the candidates first and at random.
        row_of_token = np.repeat(np.arange(len(lengths), dtype=np.uint64), lengths)
        draw = np.where(is_candidate, bits >> np.uint64(25), np.uint64(1 << 39))
        order = np.argsort(row_of_token << np.uint64(40) | draw)
        chosen = np.sort(order[within < np.repeat(self._budgets(is_candidate, lengths), lengths)])

        random_id, fate = np.divmod(scramble(bits[chosen]), np.uint64(10))
        corrupted = ids.copy()
        corrupted[chosen[fate < 8]] = self.vocabulary.mask
        corrupted[chosen[fate == 8]] = random_id[fate == 8] % np.uint64(self.vocabulary.size)
        return replace(
            Batch.of(rows, NEXT_SENTENCE_LABEL),
            input_ids=long_tensor(corrupted),
            masked_positions=long_tensor(chosen),
            masked_labels=long_tensor(ids[chosen]),
        )

    def _is_candidate(self, ids: np.ndarray) -> np.ndarray:
        is_candidate: np.ndarray = (ids != self.vocabulary.cls) & (ids != self.vocabulary.sep)
        return is_candidate

    def _budgets(self, is_candidate: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        candidates = np.add.reduceat(is_candidate, np.cumsum(lengths) - lengths, dtype=np.int64)
        budgets: np.ndarray = np.minimum(np.maximum(np.rint(lengths * self.rate), 1), candidates).astype(np.int64)
        return budgets
