"""Reads and writes HDF5 shards: NVIDIA's and MLPerf's padded rows, and MLPerf's rows of variable length."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from corpus.formats import features
from corpus.formats.base import LONGEST_ROW, TABLE_ROWS, AddRows, Refused, ShardFormat, ShardLayout, Widths, require
from corpus.formats.features import IDS, IS_RANDOM, IS_TOKEN, LABELS, PADDED, POSITIONS, SEGMENTS, Ragged
from corpus.formats.lexicon import Lexicon
from corpus.samples.ragged_arrays import offsets_of

SIGNATURE = b"\x89HDF\r\n\x1a\n"
CHUNK_ROWS = 256


def _h5py() -> Any:
    import h5py  # It is slow to import, and most runs have no use for it.

    return h5py


class NvidiaHdf5(ShardFormat):
    name = "hdf5"
    is_padded = needs_masks = True
    datasets: tuple[str, ...] = PADDED
    id_type: type[np.integer] = np.int32
    compression: str | None = "gzip"

    def recognises(self, head: bytes, stream: BinaryIO) -> bool:
        if not head.startswith(SIGNATURE):
            return False
        with _h5py().File(stream) as file:
            features.refuse_packed(file)
            if missing := [name for name in PADDED if name not in file and name != IS_TOKEN]:
                raise Refused(f"is HDF5, but no BERT shard that is supported: it has no {missing[0]}. Move it away.")
            return (IS_TOKEN in file) == self.is_padded

    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        with _h5py().File(stream) as file:
            datasets = {name: file[name] for name in self.datasets}
            require(len({len(dataset) for dataset in datasets.values()}) == 1, "its datasets differ in their rows")
            for name, dataset in datasets.items():
                kind = np.dtype(_h5py().check_vlen_dtype(dataset.dtype) or dataset.dtype).kind
                require(kind in "iub" and max(dataset.shape[1:], default=0) <= LONGEST_ROW, f"{name} holds no ids")
            for start in range(0, len(datasets[IDS]), TABLE_ROWS):
                yield self._decoded({name: dataset[start : start + TABLE_ROWS] for name, dataset in datasets.items()})

    def count(self, stream: BinaryIO) -> int:
        with _h5py().File(stream) as file:
            return len(file[IDS])

    def widths(self, stream: BinaryIO) -> Widths | None:
        with _h5py().File(stream) as file:
            return Widths(file[IDS].shape[1], file[POSITIONS].shape[1]) if self.is_padded else None

    def file_name(self, number: int, count: int, length_bin: int | None) -> str:
        return f"part_training_{number}.hdf5"  # Intel's reader looks for "part" in a name, Habana's for "training".

    @contextmanager
    def writer(self, path: Path, layout: ShardLayout, rows: int) -> Iterator[AddRows]:
        written = 0

        def add(table: pa.Table) -> None:
            nonlocal written
            self._put(datasets, written, table, layout.widths)
            written += len(table)

        with _h5py().File(path, "w") as file:
            datasets = {name: self._create(file, name, rows, layout.widths) for name in self.datasets}
            yield add

    def _type_of(self, name: str) -> type[np.integer]:
        return self.id_type if name in (IDS, POSITIONS, LABELS) else np.int8

    def _decoded(self, arrays: dict[str, np.ndarray]) -> pa.Table:
        return features.from_padded(arrays)

    def _create(self, file: Any, name: str, rows: int, widths: Widths) -> Any:
        width = [] if name == IS_RANDOM else [widths.predictions if name in (POSITIONS, LABELS) else widths.length]
        chunked = {"compression": self.compression, "chunks": (min(rows, CHUNK_ROWS), *width)}
        return file.create_dataset(name, (rows, *width), self._type_of(name), **(chunked if self.compression else {}))

    def _put(self, datasets: dict[str, Any], start: int, table: pa.Table, widths: Widths) -> None:
        padded = features.to_padded(table, widths)
        for name, dataset in datasets.items():
            dataset[start : start + len(table)] = padded[name]


class MlperfHdf5(NvidiaHdf5):
    highest_id = 2**15 - 1
    usual_prediction_share = 76 / 512
    expected_predictions = 76
    id_type = np.int16
    compression = None

    def file_name(self, number: int, count: int, length_bin: int | None) -> str:
        return f"part_{number:05}_of_{count:05}.hdf5"


class VariableLengthHdf5(MlperfHdf5):
    name = "hdf5-varlength"
    is_padded = False
    datasets = (IDS, SEGMENTS, POSITIONS, LABELS, IS_RANDOM)

    def _decoded(self, arrays: dict[str, np.ndarray]) -> pa.Table:
        is_random = arrays.pop(IS_RANDOM)
        require(all(rows.dtype == object for rows in arrays.values()), f"it is padded, and has no {IS_TOKEN}")
        ragged = {
            name: Ragged(np.concatenate(list(rows)), np.fromiter(map(len, rows), np.int64))
            for name, rows in arrays.items()
        }
        return features.from_ragged(ragged, is_random)

    def _create(self, file: Any, name: str, rows: int, widths: Widths) -> Any:
        kind = self._type_of(name)
        return file.create_dataset(name, (rows,), kind if name == IS_RANDOM else _h5py().vlen_dtype(kind))

    def _put(self, datasets: dict[str, Any], start: int, table: pa.Table, widths: Widths) -> None:
        ragged, is_random = features.to_ragged(table)
        datasets[IS_RANDOM][start : start + len(table)] = is_random
        for name, (values, lengths) in ragged.items():
            rows = np.split(values.astype(self._type_of(name)), offsets_of(lengths)[1:-1])
            # Plain assignment would take rows of one length for a matrix.
            cells = np.fromiter(rows, object).astype(datasets[name].dtype)
            datasets[name].write_direct(cells, dest_sel=np.s_[start : start + len(table)])
