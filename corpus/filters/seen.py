"""Remembers the text that a model was trained on, and picks the held-out samples that are new to it.

Each run of eight tokens has a hash. A sketch of a text is its smallest such hashes, in order, so that its size does not
follow the corpus. The sketch's last value is its ceiling: up to that value, it has every hash of the text.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from bert_core.cluster.inputs import Input
from bert_core.cluster.jobs import Job
from bert_core.results.training import UnseenCounts
from bert_core.storage.manifest import Counters
from corpus.samples.masking import scramble
from corpus.samples.part_files import read_part
from corpus.samples.ragged_arrays import flatten, offsets_of, positions_within, take_rows
from corpus.samples.stored_masks import without_masks
from corpus.shards import INPUT_IDS, open_shard, write_samples

SEEN = "seen.npy"
SKETCH_HASHES = 1 << 20
NGRAM_TOKENS = 8
ROWS_AT_ONCE = 1024
SEEN_SHARE = 0.25
"""A sample has been seen if more than this share of its runs has, beyond what the corpus repeats anyway."""
NOTHING = np.array([2**64 - 1], np.uint64)
"""This is the sketch of an empty text."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SketchJob(Job):
    """Writes the sketch of all training samples in `parts` into `folder`."""

    parts: list[Input]
    folder: Path

    def run(self) -> Counters:
        sketch = NOTHING
        for file in dict.fromkeys(file for each in self.parts for file in each.files()):
            below = [hashes[hashes < sketch[-1]] for hashes, _ in _hashes(read_part(file))]
            sketch = joined(sketch, np.concatenate([*below, sketch[-1:]]))
        np.save(self.folder / SEEN, sketch)
        return {"hashes": len(sketch)}


def joined(*sketches: np.ndarray) -> np.ndarray:
    """Returns the sketch of all their texts together."""
    hashes: np.ndarray = np.unique(np.concatenate(sketches))
    return hashes[: min(SKETCH_HASHES, np.searchsorted(hashes, min(each[-1] for each in sketches)) + 1)]


def write_unseen(heldout: list[Path], trained_on: np.ndarray, others: np.ndarray, folder: Path) -> Counters:
    """Writes the samples that neither sketch knows, or all of them if there is no such sample.

    `trained_on` is the sketch of the training text that these samples were split from. The share of their runs that it
    knows shows how much the corpus repeats itself, as with boilerplate, and is no sign that a sample was seen.
    """
    seen = joined(trained_on, others)
    counts = [_count_known(open_shard(file).read(), seen, trained_on) for file in heldout]
    all_checked, _, all_repeated = np.concatenate(counts, axis=1).sum(axis=1)
    usual = all_repeated / max(all_checked, 1)
    limit = usual + (1 - usual) * SEEN_SHARE
    unseen = [np.flatnonzero((checked > 0) & (known <= limit * checked)) for checked, known, _ in counts]
    found = sum(map(len, unseen))
    for file, rows in zip(heldout, unseen, strict=True):
        if len(rows) or not found:
            samples = open_shard(file).read()
            write_samples(take_rows(samples, rows) if found else samples, folder / file.name)
    return UnseenCounts(samples=sum(each.shape[1] for each in counts), unseen=found).model_dump()


def _count_known(samples: pa.Table, seen: np.ndarray, trained_on: np.ndarray) -> np.ndarray:
    """Counts for each sample the runs that lie below `seen`'s ceiling, and how many of those each sketch has."""
    counts = np.zeros((3, len(samples)), np.int64)
    for hashes, rows in _hashes(samples):
        is_checked = hashes <= seen[-1]
        checked, rows = hashes[is_checked], rows[is_checked]
        known = [rows[sketch[np.searchsorted(sketch, checked)] == checked] for sketch in (seen, trained_on)]
        counts += [np.bincount(each, minlength=len(samples)) for each in (rows, *known)]
    return counts


def _hashes(samples: pa.Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the hashes of all runs, and the row of each. A sample that is shorter than a run counts as one."""
    for first in range(0, len(samples), ROWS_AT_ONCE):
        ids, lengths = flatten(without_masks(samples.slice(first, ROWS_AT_ONCE))[INPUT_IDS])
        offsets, runs = offsets_of(lengths), np.maximum(lengths - NGRAM_TOKENS + 1, 1)
        starts, lasts = np.repeat(offsets[:-1], runs) + positions_within(runs), np.repeat(offsets[1:] - 1, runs)
        tokens, hashes = ids.astype(np.uint64), np.zeros(len(starts), np.uint64)
        for step in range(NGRAM_TOKENS):
            hashes = hashes * _MULTIPLIER + tokens[np.minimum(starts + step, lasts)]
        yield scramble(hashes), np.repeat(np.arange(first, first + len(lengths)), runs)
