"""Works on rows of varying length, which are held as one flat array and the offsets of the rows in it."""

import numpy as np
import pyarrow as pa


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Returns where each row starts, and then where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def even_split(total: int, count: int) -> list[int]:
    return [total // count + (index < total % count) for index in range(count)]


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """Returns each value's position in its own row: the lengths [2, 3] give [0, 1, 0, 1, 2]."""
    offsets = offsets_of(lengths)
    positions: np.ndarray = np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)
    return positions


def to_arrow(values: np.ndarray) -> pa.Array:
    """Wraps the values without a copy. `pa.array` would import pandas, which costs each worker 0.3 s and 50 MB."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def strings_of(texts: list[str]) -> pa.Array:
    """Makes an Arrow array of strings without importing pandas."""
    encoded = [text.encode() for text in texts]
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64)).astype(np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Returns a view of a column of integers, without importing pandas."""
    values = _whole(column)
    kind = np.dtype(str(values.type))
    return np.frombuffer(values.buffers()[1] or b"", kind, len(values), values.offset * kind.itemsize)


def list_array(values: np.ndarray, offsets: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), to_arrow(values))


def rows_of(values: np.ndarray, lengths: np.ndarray) -> pa.Array:
    """Makes a list column from flat values and the length of each row, which reverses `flatten`."""
    return list_array(values, offsets_of(lengths))


def flatten(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values of a list column, end to end, and the length of each row."""
    rows = _whole(column)
    offsets = to_numpy(rows.offsets).astype(np.int64)
    return to_numpy(rows.values)[offsets[0] : offsets[-1]], np.diff(offsets)


def join_spans(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Joins `values[start : start + length]` for all spans. Arrow copies a whole span at a time."""
    spans = [to_arrow(each.astype(np.int64)) for each in (starts, lengths)]
    return to_numpy(pa.LargeListViewArray.from_arrays(*spans, to_arrow(values)).flatten())


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Does what `Table.take` does, but faster: Arrow copies a string at once, so lists are taken as strings."""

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
    """Counts how often each value occurs. It widens a block at a time, which takes half the time of `np.bincount`."""
    counts = np.zeros(size, np.int64)
    for start in range(0, len(values), 1 << 15):
        np.add.at(counts, values[start : start + (1 << 15)].astype(np.intp), 1)
    return counts


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
