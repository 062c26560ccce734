"""Tokenized documents become samples: chunks for masked-LM alone, or pairs with a next-sentence label."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.settings import SampleSettings
from corpus.arrays import flatten, list_array, offsets_of, positions_within
from corpus.shards import CHUNK_SCHEMA, PAIR_SCHEMA
from corpus.tokenizer import Vocabulary


class Samples(NamedTuple):
    table: pa.Table
    dropped_tokens: int


class Pair(NamedTuple):
    """Two spans of the documents' concatenated ids."""

    first_start: int
    first_end: int
    second_start: int
    second_end: int
    is_random: bool


def make_samples(documents: pa.Table, settings: SampleSettings, vocabulary: Vocabulary, seed: str) -> Samples:
    if settings.objective == "mlm":
        return Samples(_chunks(documents, settings.length, vocabulary), 0)
    return PairMaker(documents, settings, seed).make(vocabulary)


def _chunks(documents: pa.Table, length: int, vocabulary: Vocabulary) -> pa.Table:
    """Every token once, and no chunk across two documents."""
    ids, document_lengths = flatten(documents["ids"])
    room = length - 2
    counts = -(-document_lengths // room)
    skipped = positions_within(counts) * room
    starts = np.repeat(offsets_of(document_lengths)[:-1], counts) + skipped
    lengths = np.minimum(np.repeat(document_lengths, counts) - skipped, room)
    return pa.table([_frame(ids, [(starts, lengths)], vocabulary)], CHUNK_SCHEMA)


def _frame(ids: np.ndarray, segments: list[tuple[np.ndarray, np.ndarray]], vocabulary: Vocabulary) -> pa.Array:
    """Rows of `[CLS]`, then each segment followed by `[SEP]`. A segment is its starts in `ids` and its lengths."""
    offsets = offsets_of(1 + np.sum([lengths + 1 for _, lengths in segments], axis=0))
    framed = np.full(offsets[-1], vocabulary.sep, np.int32)
    framed[offsets[:-1]] = vocabulary.cls
    targets = offsets[:-1] + 1
    for starts, lengths in segments:
        within = positions_within(lengths)
        framed[np.repeat(targets, lengths) + within] = ids[np.repeat(starts, lengths) + within]
        targets = targets + lengths + 1
    return list_array(framed, offsets)


class PairMaker:
    """Google's rules for next-sentence pairs, except that a random segment is never from the same document."""

    def __init__(self, documents: pa.Table, settings: SampleSettings, seed: str) -> None:
        self.settings = settings
        self.room = settings.length - 3
        self.random = random.Random(seed)
        self.ids, _ = flatten(documents["ids"])
        sentence_lengths, sentence_counts = flatten(documents["sentence_lengths"])
        self.sentence_starts: list[int] = offsets_of(sentence_lengths).tolist()
        self.first_sentences: list[int] = offsets_of(sentence_counts).tolist()
        self.document_count = len(documents)
        self.dropped_tokens = 0

    def make(self, vocabulary: Vocabulary) -> Samples:
        pairs = [
            self._shortened(pair)
            for _ in range(self.settings.duplicates)
            for document in range(self.document_count)
            for pair in self._pairs_of(document)
        ]
        first_starts, first_ends, second_starts, second_ends, labels = np.array(pairs, np.int64).reshape(-1, 5).T
        first_lengths = first_ends - first_starts
        rows = _frame(
            self.ids, [(first_starts, first_lengths), (second_starts, second_ends - second_starts)], vocabulary
        )
        columns = [rows, (first_lengths + 2).astype(np.int32), labels.astype(np.int8)]
        return Samples(pa.table(columns, PAIR_SCHEMA), self.dropped_tokens)

    def _pairs_of(self, document: int) -> Iterator[Pair]:
        starts = self.sentence_starts
        is_short = self.random.random() < self.settings.short_probability
        target = self.random.randint(2, self.room) if is_short else self.room
        begin, document_end = self.first_sentences[document : document + 2]
        while begin < document_end:
            end = self._gather(begin, document_end, target)
            single = end - begin == 1
            middle = begin + 1 if single else self.random.randint(begin + 1, end - 1)
            if self.document_count > 1 and (single or self.random.random() < 0.5):
                second = self._random_span(document, target - (starts[middle] - starts[begin]))
                yield Pair(starts[begin], starts[middle], *second, is_random=True)
                end = middle  # the sentences that were not used start the next pair
            elif single:  # no next sentence, and no other document to draw from
                self.dropped_tokens += starts[end] - starts[begin]
            else:
                yield Pair(starts[begin], starts[middle], starts[middle], starts[end], is_random=False)
            begin = end

    def _gather(self, begin: int, limit: int, tokens: int) -> int:
        """The end of the fewest sentences from `begin`, one at least, that hold `tokens` or reach `limit`."""
        end = begin + 1
        while end < limit and self.sentence_starts[end] - self.sentence_starts[begin] < tokens:
            end += 1
        return end

    def _random_span(self, other_than: int, tokens: int) -> tuple[int, int]:
        document = self.random.randrange(self.document_count - 1)
        document += document >= other_than
        first, limit = self.first_sentences[document : document + 2]
        begin = self.random.randrange(first, limit)
        return self.sentence_starts[begin], self.sentence_starts[self._gather(begin, limit, tokens)]

    def _shortened(self, pair: Pair) -> Pair:
        """As if tokens came off the longer segment one by one, each from its front or back by a coin's toss."""
        first, second = pair.first_end - pair.first_start, pair.second_end - pair.second_start
        if first + second <= self.room:
            return pair
        kept_first = min(first, max(self.room - second, (self.room + 1) // 2))
        kept_second = self.room - kept_first
        self.dropped_tokens += first - kept_first + (0 if pair.is_random else second - kept_second)
        first_start = pair.first_start + self.random.getrandbits(first - kept_first).bit_count()
        second_start = pair.second_start + self.random.getrandbits(second - kept_second).bit_count()
        return Pair(first_start, first_start + kept_first, second_start, second_start + kept_second, pair.is_random)
