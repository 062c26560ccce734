"""Keeps what grows with the corpus on the disk, so that memory does not: an array, and a sort."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

RECORDS_IN_MEMORY = 500_000
MOST_OPEN_FILES = 128


@dataclass(frozen=True)
class DiskArray:
    """A file with an entry of one size for each document of the corpus."""

    path: Path
    dtype: np.dtype

    @classmethod
    def written(cls, path: Path, dtype: np.dtype, blocks: Iterable[np.ndarray]) -> "DiskArray":
        with path.open("wb") as file:
            file.writelines(np.ascontiguousarray(block, dtype.base).data for block in blocks)
        return cls(path, dtype)

    def read(self, rows: range) -> np.ndarray:
        return np.fromfile(self.path, self.dtype, len(rows), offset=rows.start * self.dtype.itemsize)

    def write(self, rows: range, values: np.ndarray) -> None:
        with self.path.open("r+b") as file:
            file.seek(rows.start * self.dtype.itemsize)
            file.write(values.astype(self.dtype).tobytes())

    def take(self, rows: np.ndarray) -> np.ndarray:
        size, (distinct, places) = self.dtype.itemsize, np.unique(rows, return_inverse=True)
        with self.path.open("rb", buffering=0) as file:
            data = b"".join([os.pread(file.fileno(), size, row * size) for row in distinct.tolist()])
        return np.frombuffer(data, self.dtype)[places]

    def put(self, rows: np.ndarray, values: np.ndarray | int) -> None:
        size, data = self.dtype.itemsize, np.full(len(rows), values, self.dtype).tobytes()
        with self.path.open("r+b", buffering=0) as file:
            for place, row in enumerate(rows.tolist()):
                os.pwrite(file.fileno(), data[place * size : (place + 1) * size], row * size)


def in_key_order(batches: Iterable[np.ndarray], scratch: Path) -> Iterator[np.ndarray]:
    """Sorts records, which are rows of uint64, by their first column. Records with the same key keep their order.

    They are dealt into files by ranges of keys until a file fits into memory. So all records of a key come in one
    batch, unless that key alone has more than fit.
    """
    with tempfile.TemporaryFile(dir=scratch) as file:
        spill = _Spill(file)
        for records in batches:
            spill.add(records)
        yield from _sorted(spill, scratch)


class _Spill:
    """Records in a temporary file, and the range of their keys."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.count = self.columns = self.highest = 0
        self.lowest = 2**64

    def add(self, records: np.ndarray) -> None:
        if len(records):
            self.file.write(np.ascontiguousarray(records).data)
            self.count, self.columns = self.count + len(records), records.shape[1]
            self.lowest = min(self.lowest, int(records[:, 0].min()))
            self.highest = max(self.highest, int(records[:, 0].max()))

    def drain(self) -> Iterator[np.ndarray]:
        """Yields the records in batches that fit into memory, and then frees the file."""
        self.file.seek(0)
        while data := self.file.read(8 * self.columns * min(self.count, RECORDS_IN_MEMORY)):
            yield np.frombuffer(data, np.uint64).reshape(-1, self.columns)
        self.file.truncate(0)


def _sorted(spill: _Spill, scratch: Path) -> Iterator[np.ndarray]:
    if spill.count <= RECORDS_IN_MEMORY or spill.lowest == spill.highest:
        yield from (records[np.argsort(records[:, 0], kind="stable")] for records in spill.drain())
        return
    count = min(MOST_OPEN_FILES, 2 * spill.count // RECORDS_IN_MEMORY)
    width = (spill.highest - spill.lowest) // count + 1
    with ExitStack() as stack:
        ranges = [_Spill(stack.enter_context(tempfile.TemporaryFile(dir=scratch))) for _ in range(count)]
        for records in spill.drain():
            numbers = ((records[:, 0] - np.uint64(spill.lowest)) // np.uint64(width)).astype(np.uint8)
            ends = np.cumsum(np.bincount(numbers, minlength=count))
            for each, share in zip(ranges, np.split(records[np.argsort(numbers, kind="stable")], ends), strict=False):
                each.add(share)
        for each in ranges:
            yield from _sorted(each, scratch)
