"""Draws BERT's masks, both for shards that store them and in training. A row's masks depend only on its seed."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bert_core.settings import TrainSettings
from corpus.samples.ragged_arrays import offsets_of, positions_within
from corpus.tokenizer.files import Vocabulary

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_EIGHT_TENTHS, _NINE_TENTHS = (np.uint64(-(-(tenths << 32) // 10) << 32) for tenths in (8, 9))
"""Random bits are below these limits in 80% and in 90% of all cases. Only the high half of the bits decides."""


def scramble(values: np.ndarray) -> np.ndarray:
    """Hashes each value with SplitMix64, so that neighbouring values give unrelated bits."""
    bits: np.ndarray = values.astype(np.uint64, copy=False) + _GOLDEN
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def log_frequencies(token_counts: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Returns the log-probability of each token as the target of a mask, with add-one smoothing."""
    counts = token_counts + 1.0
    counts[[vocabulary.cls, vocabulary.sep]] = 1
    return np.asarray(np.log(counts / counts.sum()))


class Masked(NamedTuple):
    """The masks of rows that are laid end to end."""

    ids: np.ndarray
    """These are the ids that the model sees, with the masks applied."""
    positions: np.ndarray
    """These are the masked positions in `ids`, in ascending order."""
    labels: np.ndarray


@dataclass(frozen=True)
class Masker:
    vocabulary: Vocabulary
    rate: float
    whole_words: bool = False
    max_predictions: int | None = None
    draws_specials: bool = False
    """If this is set, a random replacement may be a special token, as in Google's code."""

    @classmethod
    def of(cls, vocabulary: Vocabulary, train: TrainSettings) -> Self:
        return cls(vocabulary, train.mask_rate, train.whole_word_masking, train.max_predictions)

    def most(self, lengths: np.ndarray) -> np.ndarray:
        """Returns how many positions `mask` chooses in each row, if the row has enough that may be masked."""
        most: np.ndarray = np.clip(np.rint(lengths * self.rate), 1, self.max_predictions).astype(np.int64)
        return most

    def mask(self, ids: np.ndarray, lengths: np.ndarray, seeds: np.ndarray) -> Masked:
        """Masks rows that are laid end to end. 80% of the chosen tokens become `[MASK]`, 10% random, and 10% stay."""
        # The candidates are all tokens but those that frame a row. They are numbered as if those were not there.
        is_frame = (ids == self.vocabulary.cls) | (ids == self.vocabulary.sep)
        frames, offsets = np.flatnonzero(is_frame), offsets_of(lengths)
        counts = lengths - np.diff(np.searchsorted(frames, offsets))
        budgets = np.minimum(self.most(lengths), counts)
        if self.whole_words:
            is_chosen = _choose_words(self.vocabulary.starts_word(ids)[~is_frame], counts, budgets, seeds)
        else:
            is_chosen = _choose_tokens(counts, budgets, seeds)
        chosen = np.flatnonzero(is_chosen)
        before_frames = np.searchsorted(chosen, frames - np.arange(len(frames)))
        chosen += np.repeat(np.arange(len(frames) + 1), np.diff(before_frames, prepend=0, append=len(chosen)))

        # A row's first mask is drawn from its inverted seed, the second from that number plus one, and so on.
        firsts = np.searchsorted(chosen, offsets)
        draws = np.repeat(~seeds - firsts[:-1].astype(np.uint64), np.diff(firsts))
        draws += np.arange(len(chosen), dtype=np.uint64)
        bits, labels, corrupted = scramble(draws), ids.take(chosen), ids.copy()
        unhidden = np.flatnonzero(bits >= _EIGHT_TENTHS)
        replaced = unhidden.take(np.flatnonzero(bits.take(unhidden) < _NINE_TENTHS))
        shown = np.full_like(labels, self.vocabulary.mask)
        shown[unhidden] = labels.take(unhidden)
        shown[replaced] = self._random_tokens(bits.take(replaced))
        corrupted[chosen] = shown
        return Masked(corrupted, chosen, labels)

    def _random_tokens(self, bits: np.ndarray) -> np.ndarray:
        """Draws evenly from the ordinary tokens. A stray padding token would shift RoBERTa's later positions."""
        size, specials = self.vocabulary.size, self.vocabulary.special_ids
        tokens = _below(bits << np.uint64(32), np.uint64(size))
        if not self.draws_specials and (is_special := np.isin(tokens, specials)).any():
            redrawn = _below(scramble(bits[is_special]), np.uint64(size - len(specials)))
            for special in specials:
                redrawn += redrawn >= special
            tokens[is_special] = redrawn
        return tokens


def _choose_words(starts_word: np.ndarray, counts: np.ndarray, budgets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Chooses words in random order until a row's budget is met, passing over any that would exceed it."""
    starts_word[offsets_of(counts)[:-1][counts > 0]] = True
    starts = np.flatnonzero(starts_word)
    sizes = np.diff(starts, append=len(starts_word))
    words_per_row = np.diff(np.searchsorted(starts, offsets_of(counts)))
    rows = np.repeat(np.arange(len(counts)), words_per_row)
    draws = scramble(seeds[rows] + positions_within(words_per_row).astype(np.uint64))
    waiting = np.argsort(rows.astype(np.uint64) << np.uint64(40) | draws >> np.uint64(24))

    taken, room = np.zeros(len(starts), bool), budgets.copy()
    while len(waiting := waiting[sizes[waiting] <= room[rows[waiting]]]):
        # Each round takes the words of each row up to the first that does not fit.
        running = np.cumsum(sizes[waiting])
        is_first = np.diff(rows[waiting], prepend=-1) > 0
        before_row = np.maximum.accumulate(np.where(is_first, running - sizes[waiting], 0))
        fits = running - before_row <= room[rows[waiting]]
        taken[waiting[fits]] = True
        np.subtract.at(room, rows[waiting[fits]], sizes[waiting[fits]])
        waiting = waiting[~fits]
    return np.repeat(taken, sizes)


def _choose_tokens(counts: np.ndarray, budgets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Runs Floyd's sampling in all rows at once, so that the work grows with the masked tokens only."""
    order = np.argsort(-budgets, kind="stable")
    first, spare = offsets_of(counts)[:-1][order], (counts - budgets)[order]
    rounds = np.arange(budgets.max(initial=0))
    limits = (spare + 1).astype(np.uint64) + rounds[:, None].astype(np.uint64)
    draws = _below(scramble(seeds[order] + rounds[:, None].astype(np.uint64)), limits)
    draws += first
    chosen, last = np.zeros(counts.sum(), bool), first + spare
    for turn, rows in enumerate(np.searchsorted(-budgets[order], -rounds).tolist()):
        drawn = draws[turn, :rows]
        chosen[turn:][last[:rows]] = chosen.take(drawn)  # A token that is drawn again gives way to the last in reach.
        chosen[drawn] = True
    return chosen


def _below(bits: np.ndarray, limit: np.ndarray | np.uint64) -> np.ndarray:
    """Returns uniform integers below `limit`, taken from the high half of `bits`."""
    uniform: np.ndarray = bits >> np.uint64(32)
    uniform *= limit
    uniform >>= np.uint64(32)
    return uniform.view(np.int64)
