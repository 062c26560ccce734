"""Draws an embedder's queries and passages from its samples. As with masks, they depend only on sample and epoch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from corpus.samples.ragged_arrays import flatten, rows_of
from corpus.shards import INPUT_IDS, IS_PAIR, SECOND_SEGMENT
from training.data.batch import Batch, Capacity, Matches, Step, long_tensor
from training.data.dealing import micro_batches
from training.data.loader import MASK_SEED, Selection
from training.engine.ranks import Ranks
from training.model.costs import PASSAGE_TOKENS, SPAN_TOKENS, SPANS

PLACE = "place"
"""This column numbers the sequences of a global batch. A micro-batch has those numbers as its labels."""
TITLE_SHARE = 0.5
"""In this share of the draws, a sample's title is one of its queries."""


class Drawn(NamedTuple):
    queries: list[np.ndarray]
    passage: np.ndarray


def draw(ids: np.ndarray, second_segment: int, is_pair: bool, seed: int) -> Drawn:
    """Returns a user's pair as it is. From any other sample, it draws a passage and some short spans as its queries.

    The spans come from anywhere in the sample, so most of them lie outside the passage. Spans from within it would
    teach the model to match words and no more.
    """
    title, text = ids[1 : second_segment - 1], ids[second_segment:-1]
    if is_pair:
        return Drawn([title], text)
    random, half = np.random.default_rng(seed), (len(text) + 1) // 2

    def span(length: int) -> np.ndarray:
        start = random.integers(len(text) - min(length, half) + 1)
        return text[start : start + min(length, half)]

    queries = [span(length) for length in random.integers(*SPAN_TOKENS, SPANS, endpoint=True)]
    if len(title) and random.random() < TITLE_SHARE:
        queries[0] = title
    return Drawn(queries, span(PASSAGE_TOKENS))


@dataclass(frozen=True)
class QuerySteps:
    """Turns a global batch of samples into this rank's micro-batches of queries and passages."""

    ranks: Ranks
    capacity: Capacity
    longest: int
    """A sequence is cut to this many tokens."""
    prompts: tuple[list[int], list[int]] = ([], [])
    """These ids stand before each query, and before each passage."""

    def __call__(self, selection: Selection | pa.Table) -> Step:
        rows = (
            selection.take(np.arange(len(selection.lengths(INPUT_IDS))))
            if isinstance(selection, Selection)
            else selection
        )
        ids, lengths = flatten(rows[INPUT_IDS])
        columns = (rows[name].to_pylist() for name in (SECOND_SEGMENT, IS_PAIR, MASK_SEED))
        drawn = list(map(draw, np.split(ids, np.cumsum(lengths)[:-1]), *columns))
        queries, passages = [query for each in drawn for query in each.queries], [each.passage for each in drawn]

        first, last = ids[:1], ids[-1:]  # These are [CLS] and [SEP].
        sequences = [
            np.concatenate([first, np.concatenate([prompt, text])[: self.longest - 2], last]).astype(np.int32)
            for prompt, texts in zip(self.prompts, (queries, passages), strict=True)
            for text in texts
        ]
        lengths = np.array(list(map(len, sequences)))
        table = pa.table({INPUT_IDS: rows_of(np.concatenate(sequences), lengths), PLACE: np.arange(len(sequences))})
        batches = micro_batches(
            lengths[None], self.capacity, self.ranks, lambda mine: Batch.of(table.take(mine), PLACE)
        )
        owners = np.repeat(np.arange(len(drawn)), [len(each.queries) for each in drawn])
        return Step(batches, torch.tensor([len(queries)]), lengths, _matches(queries, passages, owners))


def _matches(queries: list[np.ndarray], passages: list[np.ndarray], owners: np.ndarray) -> Matches:
    """A copy of a query's passage is no rival to it, and nor is the passage of a copy of the query."""
    query_kinds, passage_kinds = _numbered_by_content(queries), _numbered_by_content(passages)
    answers = np.zeros((len(queries), len(passages)), bool)
    answers[query_kinds, passage_kinds[owners]] = True
    are_rivals = ~answers[query_kinds][:, passage_kinds]
    are_rivals[np.arange(len(queries)), owners] = True
    return Matches(long_tensor(owners), torch.from_numpy(are_rivals))


def _numbered_by_content(texts: list[np.ndarray]) -> np.ndarray:
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(text.tobytes(), len(numbers)) for text in texts])
