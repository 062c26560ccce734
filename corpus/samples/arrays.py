"""Rows of varying length, held as one flat array and the offsets of the rows in it."""

import numpy as np
import pyarrow as pa


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def even_split(total: int, count: int) -> list[int]:
    return [total // count + (index < total % count) for index in range(count)]


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """0, 1, 2, … anew for each row."""
    offsets = offsets_of(lengths)
    positions: np.ndarray = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    return positions


def to_arrow(values: np.ndarray) -> pa.Array:
    """With no copy. `pa.array` would import pandas, which costs each worker a third of a second and 50 MB."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def strings_of(texts: list[str]) -> pa.Array:
    """Like `to_arrow`, without pandas."""
    encoded = [text.encode() for text in texts]
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64)).astype(np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Of integers, and like `to_arrow` without pandas."""
    values = _whole(column)
    kind = np.dtype(str(values.type))
    return np.frombuffer(values.buffers()[1] or b"", kind, len(values), values.offset * kind.itemsize)


def list_array(values: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), to_arrow(values))


def rows_of(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """The reverse of `flatten`."""
    return list_array(values, offsets_of(lengths))


def flatten(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """The values of a list column, and the length of each row."""
    rows = _whole(column)
    offsets = to_numpy(rows.offsets).astype(np.int64)
    return to_numpy(rows.values)[offsets[0] : offsets[-1]], np.diff(offsets)


def join_spans(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`values[start : start + length]` for each span, end to end. Arrow copies a span at a time."""
    spans = [to_arrow(each.astype(np.int64)) for each in (starts, lengths)]
    return to_numpy(pa.LargeListViewArray.from_arrays(*spans, to_arrow(values)).flatten())


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`Table.take` copies a list's values one by one and a string's all at once, so lists go as strings."""

    def take(column: pa.ChunkedArray) -> pa.Array:
        if not pa.types.is_list(column.type):
            return _whole(column).take(to_arrow(rows))
        values, lengths = flatten(column)
        buffers = [None, pa.py_buffer(offsets_of(lengths) * values.itemsize), pa.py_buffer(values)]
        taken = pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers).take(to_arrow(rows))
        offsets = offsets_of(lengths[rows])
        return list_array(np.frombuffer(taken.buffers()[2] or b"", values.dtype, offsets[-1]), offsets)

    return pa.Table.from_arrays(list(map(take, table.columns)), schema=table.schema)


def count_values(values: np.ndarray, size: int) -> np.ndarray:
    """In blocks, since `np.bincount` first widens all that it is given."""
    counts = np.zeros(size, np.int64)
    for start in range(0, len(values), 1 << 18):
        counts += np.bincount(values[start : start + (1 << 18)], minlength=size)
    return counts


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
