"""Rows of varying length, held as one flat array and the offsets of the rows in it."""

import numpy as np
import pyarrow as pa


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, … anew for each row."""
    offsets = offsets_of(lengths)
    positions: np.ndarray = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    return positions


def list_array(values: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(values, pa.int32()))


def flatten(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The values of a list column, and the length of each row."""
    rows = column.combine_chunks()
    return rows.flatten().to_numpy(), np.diff(rows.offsets.to_numpy()).astype(np.int64)
