"""Stores masks in samples (static masking), reads them, and takes them out again."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from corpus.samples.masking import Masked, Masker, scramble
from corpus.samples.ragged_arrays import flatten, list_array, offsets_of, rows_of
from corpus.shards import INPUT_IDS, MASK_COLUMNS, MASKED_LABELS, MASKED_POSITIONS

MASKING_TOKENS = 500_000
"""Masks are drawn for this many tokens at a time, which fit the processor's cache."""


def has_masks(samples: pa.Table) -> bool:
    return MASKED_LABELS in samples.column_names


def stored_masks(samples: pa.Table) -> Masked:
    ids, lengths = flatten(samples[INPUT_IDS])
    within, counts = flatten(samples[MASKED_POSITIONS])
    return Masked(ids, within + np.repeat(offsets_of(lengths)[:-1], counts), flatten(samples[MASKED_LABELS])[0])


def with_masks(samples: pa.Table, masker: Masker, seed: int) -> pa.Table:
    """Draws and stores masks. A restored run must rebuild the very shards that it began on, so the draw is fixed."""
    masker = replace(masker, draws_specials=True)
    ids, lengths = flatten(samples[INPUT_IDS])
    offsets = offsets_of(lengths)
    seeds = scramble(scramble(np.array([seed], np.uint64)) + np.arange(len(lengths), dtype=np.uint64))
    step = max(1, MASKING_TOKENS // lengths.max(initial=1))
    blocks = []
    for start in range(0, max(1, len(lengths)), step):
        end = min(start + step, len(lengths))
        masked = masker.mask(ids[offsets[start] : offsets[end]], lengths[start:end], seeds[start:end])
        row_offsets = offsets[start : end + 1] - offsets[start]
        counts = np.diff(np.searchsorted(masked.positions, row_offsets))
        within_rows = (masked.positions - np.repeat(row_offsets[:-1], counts)).astype(np.uint16)
        blocks.append((masked.ids, within_rows, masked.labels, counts))
    masked_ids, positions, labels, counts = (np.concatenate(column) for column in zip(*blocks, strict=True))

    samples = samples.set_column(0, INPUT_IDS, list_array(masked_ids, offsets))
    samples = samples.append_column(MASKED_POSITIONS, rows_of(positions, counts))
    return samples.append_column(MASKED_LABELS, rows_of(labels, counts))


def without_masks(samples: pa.Table) -> pa.Table:
    """Returns the samples with their original tokens, and without the columns of masks."""
    if not has_masks(samples):
        return samples
    masked = stored_masks(samples)
    ids = masked.ids.copy()
    ids[masked.positions] = masked.labels
    restored = rows_of(ids, flatten(samples[INPUT_IDS])[1])
    return samples.drop_columns(MASK_COLUMNS).set_column(0, INPUT_IDS, restored)
