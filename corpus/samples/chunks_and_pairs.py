"""Cuts tokenized documents into samples: chunks for masked LM, next-sentence pairs, or passages for an embedder."""

import random
from bisect import bisect_left
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bert_core.settings import SampleSettings
from corpus.samples.ragged_arrays import (
    flatten,
    join_spans,
    list_array,
    offsets_of,
    positions_within,
    to_arrow,
    to_numpy,
)
from corpus.shards import BIN, INPUT_IDS, IS_PAIR, NEXT_SENTENCE_LABEL, SECOND_SEGMENT
from corpus.tokenizer.files import Vocabulary


class SampleTable(NamedTuple):
    table: pa.Table
    dropped_tokens: int


class Segments(NamedTuple):
    """One span of the documents' concatenated ids for each sample."""

    starts: np.ndarray
    lengths: np.ndarray


def make_samples(documents: pa.Table, settings: SampleSettings, vocabulary: Vocabulary, seed: str) -> SampleTable:
    """Returns the samples, grouped by length bin and shuffled in each. The balance stage shuffles across parts."""
    ids, document_lengths = flatten(documents["ids"])
    draw = random.Random(seed)
    rng = np.random.default_rng(draw.getrandbits(64))
    columns: dict[str, np.ndarray] = {}
    if settings.objective == "mlm":
        segments, used = [_chunks(document_lengths, settings.length - 2)], len(ids)
    elif settings.objective == "contrastive":
        first, second, is_pair, used = _passages(documents, settings.length - 3)
        segments, columns = [first, second], {SECOND_SEGMENT: first.lengths.astype(np.int32) + 2, IS_PAIR: is_pair}
    else:
        first, second, is_random = _pairs(documents, settings, draw)
        first, second = _shortened(first, second, settings.length - 3, rng)
        segments, used = [first, second], int(first.lengths.sum() + second.lengths[is_random == 0].sum())
        columns = {SECOND_SEGMENT: first.lengths.astype(np.int32) + 2, NEXT_SENTENCE_LABEL: is_random}

    order = rng.permutation(len(segments[0].starts))
    if settings.bin_size:
        lengths = 1 + np.sum([segment.lengths + 1 for segment in segments], axis=0)
        columns[BIN] = _bins_of(lengths, settings.bin_size)
        order = order[np.argsort(columns[BIN][order], kind="stable")]
    rows = _frame(ids, [Segments(starts[order], lengths[order]) for starts, lengths in segments], vocabulary)
    arrays = [rows, *(to_arrow(values[order]) for values in columns.values())]
    return SampleTable(pa.Table.from_arrays(arrays, [INPUT_IDS, *columns]), len(ids) - used)


def with_bins(samples: pa.Table, bin_size: int) -> pa.Table:
    """Adds the column with each sample's length bin, replacing any that the samples had."""
    bins = _bins_of(flatten(samples[INPUT_IDS])[1], bin_size)
    return samples.select([name for name in samples.column_names if name != BIN]).append_column(BIN, to_arrow(bins))


def _bins_of(lengths: np.ndarray, bin_size: int) -> np.ndarray:
    return np.asarray((lengths - 1) // bin_size, np.int16)


def _chunks(document_lengths: np.ndarray, room: int) -> Segments:
    """Cuts each document into chunks of at most `room` tokens, so that every token is in exactly one."""
    counts = -(-document_lengths // room)
    skipped = positions_within(counts) * room
    starts = np.repeat(offsets_of(document_lengths)[:-1], counts) + skipped
    return Segments(starts, np.minimum(np.repeat(document_lengths, counts) - skipped, room))


def _passages(documents: pa.Table, room: int) -> tuple[Segments, Segments, np.ndarray, int]:
    """Returns each sample's title or query, its passage and whether it is a pair, and then the tokens that are used.

    A document is cut into even passages, which all have its title. A user's pair gives one sample, and loses the rest.
    """
    lengths, whole_queries, is_pair = (to_numpy(documents[name]) for name in ("length", "query_length", IS_PAIR))
    starts, texts, queries = offsets_of(lengths)[:-1], lengths - whole_queries, np.minimum(whole_queries, room // 2)
    counts = np.where(is_pair, texts > 0, -(-texts // (room - queries)))
    sizes = np.minimum(-(-texts // counts.clip(1)), room - queries)
    owner = np.repeat(np.arange(len(documents)), counts)
    skipped = positions_within(counts) * sizes[owner]
    passages = Segments((starts + whole_queries)[owner] + skipped, np.minimum(texts[owner] - skipped, sizes[owner]))
    used = int(queries[counts > 0].sum() + passages.lengths.sum())
    return Segments(starts[owner], queries[owner]), passages, (is_pair * (queries > 0))[owner].astype(np.int8), used


def _pairs(documents: pa.Table, settings: SampleSettings, draw: random.Random) -> tuple[Segments, Segments, np.ndarray]:
    """Draws next-sentence pairs by Google's rules, except that a random segment is never from the same document."""
    sentence_lengths, sentence_counts = flatten(documents["sentence_lengths"])
    offsets = offsets_of(sentence_lengths)
    starts: list[int] = offsets.tolist()
    first_sentences: list[int] = offsets_of(sentence_counts).tolist()
    room, others, uniform = settings.length - 3, len(documents) - 1, draw.random

    # Each `bisect_left` takes sentences until they hold enough tokens or their document ends, and one at least.
    pairs: list[int] = []
    for document, (begin, document_end) in enumerate(pairwise(first_sentences)):
        target = draw.randint(2, room) if uniform() < settings.short_probability else room
        while begin < document_end:
            end = bisect_left(starts, starts[begin] + target, begin + 1, document_end)
            middle = begin + 1 + int(uniform() * (end - begin - 1))
            if others and (middle == end or uniform() < 0.5):
                other = int(uniform() * others)
                other += other >= document
                first, limit = first_sentences[other], first_sentences[other + 1]
                second = first + int(uniform() * (limit - first))
                wanted = target - (starts[middle] - starts[begin])
                pairs += begin, middle, second, bisect_left(starts, starts[second] + wanted, second + 1, limit), 1
                end = middle  # The sentences that were not used start the next pair.
            elif middle < end:
                pairs += begin, middle, middle, end, 0
            begin = end
    *sentences, is_random = np.fromiter(pairs, np.int64, len(pairs)).reshape(-1, 5).T
    a_starts, a_ends, b_starts, b_ends = (offsets[each] for each in sentences)
    return Segments(a_starts, a_ends - a_starts), Segments(b_starts, b_ends - b_starts), is_random.astype(np.int8)


def _shortened(first: Segments, second: Segments, room: int, rng: np.random.Generator) -> tuple[Segments, Segments]:
    """Cuts pairs to `room` tokens, as if tokens came off the longer segment one by one, from a random end."""

    def cut(segments: Segments, lengths: np.ndarray) -> Segments:
        return Segments(segments.starts + rng.binomial(segments.lengths - lengths, 0.5), lengths)

    first = cut(first, np.minimum(first.lengths, np.maximum(room - second.lengths, (room + 1) // 2)))
    return first, cut(second, np.minimum(second.lengths, room - first.lengths))


def _frame(ids: np.ndarray, segments: list[Segments], vocabulary: Vocabulary) -> pa.Array:
    """Builds the rows: `[CLS]`, and then each segment followed by `[SEP]`."""
    # A spare token is copied after each segment and before the first. These become [SEP] and [CLS].
    starts, lengths = (np.column_stack(each) + 1 for each in zip(*segments, strict=True))
    starts[:, 0] -= 1
    lengths[:, 0] += 1
    framed = join_spans(np.pad(ids, 1), starts.ravel(), lengths.ravel())
    offsets = offsets_of(lengths.sum(axis=1))
    framed[np.cumsum(lengths) - 1] = vocabulary.sep
    framed[offsets[:-1]] = vocabulary.cls
    return list_array(framed, offsets)
