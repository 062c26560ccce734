"""Converts between our columns and the features of Google's BERT, which HDF5 and TFRecord shards hold."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.formats.base import Refused, Widths, require
from corpus.samples.ragged_arrays import flatten, offsets_of, positions_within, rows_of, to_arrow, to_numpy
from corpus.shards import INPUT_IDS, MASKED_LABELS, MASKED_POSITIONS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT

IDS, IS_TOKEN, SEGMENTS = "input_ids", "input_mask", "segment_ids"
POSITIONS, LABELS, WEIGHTS = "masked_lm_positions", "masked_lm_ids", "masked_lm_weights"
IS_RANDOM = "next_sentence_labels"
PADDED = (IDS, IS_TOKEN, SEGMENTS, POSITIONS, LABELS, IS_RANDOM)
_PACKED = "holds packed sequences, several to a row, which are not supported. Use the unpacked shards."


class Ragged(NamedTuple):
    """Rows of varying length, as their values end to end and the length of each row."""

    values: np.ndarray
    lengths: np.ndarray


def refuse_packed(names: Iterable[str]) -> None:
    if any(name.startswith("packed_") or name == "next_sentence_positions" for name in names):
        raise Refused(_PACKED)


def from_ragged(features: dict[str, Ragged], is_random: np.ndarray) -> pa.Table:
    segments, lengths = features[SEGMENTS]
    are_aligned = lengths.all() and np.array_equal(lengths, features[IDS].lengths)
    require(are_aligned, "a row's ids and segments differ in number")
    second = lengths - np.add.reduceat(segments, offsets_of(lengths)[:-1], dtype=np.int64)
    require(np.array_equal(segments, _segments(second, lengths)), "a row's segments are not 0s followed by 1s")
    require(np.isin(is_random, (0, 1)).all(), "a next-sentence label is neither 0 nor 1")

    def numbers(name: str) -> pa.Array:
        values, counts = features[name]
        require(values.min(initial=0) >= 0 and values.max(initial=0) < 2**31, f"{name} holds a number out of range")
        return rows_of(values.astype(np.int32), counts)

    return pa.table(
        {
            INPUT_IDS: numbers(IDS),
            SECOND_SEGMENT: to_arrow(second.astype(np.int32)),
            NEXT_SENTENCE_LABEL: to_arrow(is_random.astype(np.int8)),
            MASKED_POSITIONS: numbers(POSITIONS),
            MASKED_LABELS: numbers(LABELS),
        }
    )


def to_ragged(table: pa.Table) -> tuple[dict[str, Ragged], np.ndarray]:
    """Returns the unpadded features and the next-sentence labels. A single text has one segment and the label 0."""
    ids, lengths = flatten(table[INPUT_IDS])
    columns, zeros = table.column_names, np.zeros_like(lengths)
    second = to_numpy(table[SECOND_SEGMENT]) if SECOND_SEGMENT in columns else lengths
    features = {IDS: Ragged(ids, lengths), SEGMENTS: Ragged(_segments(second, lengths).astype(np.int8), lengths)}
    for name, column in ((POSITIONS, MASKED_POSITIONS), (LABELS, MASKED_LABELS)):
        features[name] = Ragged(*flatten(table[column])) if column in columns else Ragged(ids[:0], zeros)
    return features, to_numpy(table[NEXT_SENTENCE_LABEL]) if NEXT_SENTENCE_LABEL in columns else zeros


def from_padded(features: dict[str, np.ndarray]) -> pa.Table:
    """Removes the padding. Where there are no weights, a masked position of 0 is padding: [CLS] is never masked."""
    if features[IS_TOKEN].max() > 1 or features[IS_RANDOM][0].size > 1:
        raise Refused(_PACKED)
    is_token, is_target = features[IS_TOKEN] != 0, features.get(WEIGHTS, features[POSITIONS]) != 0
    ragged: dict[str, Ragged] = {}
    for is_real, names in ((is_token, (IDS, SEGMENTS)), (is_target, (POSITIONS, LABELS))):
        require(all(features[name].shape == is_real.shape for name in names), f"{names[0]} has the wrong width")
        lengths = is_real.sum(axis=1)
        is_padded_at_end = np.array_equal(is_real, _is_real(lengths, is_real.shape[1]))
        require(is_padded_at_end, f"{names[0]} has padding in a row's middle")
        ragged |= {name: Ragged(features[name][is_real], lengths) for name in names}
    return from_ragged(ragged, features[IS_RANDOM].ravel())


def to_padded(table: pa.Table, widths: Widths) -> dict[str, np.ndarray]:
    ragged, is_random = to_ragged(table)
    features = {IS_RANDOM: is_random}
    for width, flags, names in zip(widths, (IS_TOKEN, WEIGHTS), ((IDS, SEGMENTS), (POSITIONS, LABELS)), strict=True):
        is_real = _is_real(ragged[names[0]].lengths, width)
        features[flags] = is_real.astype(np.int8)
        for name in names:
            features[name] = np.zeros(is_real.shape, np.int32)
            features[name][is_real] = ragged[name].values
    return features


def _is_real(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.arange(width) < lengths[:, None]


def _segments(second: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return positions_within(lengths) >= np.repeat(second, lengths)
