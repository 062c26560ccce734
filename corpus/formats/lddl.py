"""Reads and writes LDDL's Parquet: pairs as WordPiece strings with no [CLS] or [SEP], and mask positions as `.npy`."""

import functools
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.files import write_json
from corpus.formats.base import AddRows, ParquetFormat, Refused, ShardLayout, require
from corpus.formats.lexicon import Lexicon
from corpus.samples.ragged_arrays import flatten, join_spans, offsets_of, rows_of, strings_of, to_arrow, to_numpy
from corpus.shards import BIN, INPUT_IDS, MASKED_LABELS, MASKED_POSITIONS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT

_PAIR = {"A": pa.string(), "B": pa.string(), "is_random_next": pa.bool_(), "num_tokens": pa.uint16()}
_MASKS = {"masked_lm_positions": pa.binary(), "masked_lm_labels": pa.string()}
_BIN = {"bin_id": pa.int64()}
_POSITION = np.dtype("<u2")


class Lddl(ParquetFormat):
    name = "lddl"
    bin_in_name = r"\.parquet_(\d+)$"
    holds_strings = needs_pairs = True

    def recognises(self, head: bytes, stream: BinaryIO) -> bool:
        return _PAIR.keys() <= set(self.schema(head, stream).names)

    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        return (_decoded(table, lexicon) for table in self.tables(stream, [*_PAIR, *_MASKS, *_BIN]))

    def file_name(self, number: int, count: int, length_bin: int | None) -> str:
        return f"shard-{number}.parquet{'' if length_bin is None else f'_{length_bin}'}"

    def heldout_name(self, split: str, number: int) -> str:
        """Avoids ".parquet", since LDDL's loader trains on every such file in any folder below its own."""
        return f"{split}_{number}.lddl"

    def shard_counts(self, bin_rows: dict[int | None, int], wanted: int) -> dict[int | None, int]:
        """Raises a bin's count until its shards differ in size, since LDDL's loader rejects a bin of equal shards.

        The count stays a multiple of `wanted`, which divides among the same ranks and workers. Empty bins get none.
        """
        return {
            length_bin: next(count for count in itertools.count(wanted, wanted) if rows % count)
            for length_bin, rows in bin_rows.items()
            if rows
        }

    @contextmanager
    def writer(self, path: Path, layout: ShardLayout, rows: int) -> Iterator[AddRows]:
        lexicon = layout.lexicon
        assert lexicon
        types = _PAIR | (_MASKS if MASKED_LABELS in layout.columns else {}) | (_BIN if BIN in layout.columns else {})
        with pq.ParquetWriter(path, schema := pa.schema(types), use_dictionary=False, write_statistics=False) as file:
            yield lambda table: file.write_table(pa.Table.from_arrays(_encoded(table, lexicon), schema=schema))

    def write_side_files(self, folder: Path, rows_by_name: dict[str, int]) -> None:
        write_json(folder / ".num_samples.json", rows_by_name)


def _decoded(table: pa.Table, lexicon: Lexicon | None) -> pa.Table:
    is_masked = _MASKS.keys() <= set(table.column_names)
    require(is_masked or not _MASKS.keys() & set(table.column_names), "it has only one of the two mask columns")
    names = ["A", "B", "masked_lm_labels"] if is_masked else ["A", "B"]
    texts = [table[name].chunk(0).cast(pa.string()) for name in names]
    ids, counts = _ids_of(pa.concat_arrays(texts), lexicon)
    first, second, *label_counts = counts = counts.reshape(len(texts), -1)
    lengths = first + second + 3
    require((lengths == to_numpy(table["num_tokens"])).all(), "num_tokens is not the length of a pair")

    # [CLS] and [SEP] follow the ids, so that each row is five spans of one array.
    frame = [lexicon.vocabulary.cls, lexicon.vocabulary.sep] if lexicon else [0, 0]
    starts, one = offsets_of(counts.ravel())[:-1].reshape(counts.shape), np.ones_like(first)
    cls, sep = one * len(ids), one * (len(ids) + 1)
    span_starts = np.column_stack([cls, starts[0], sep, starts[1], sep]).ravel()
    span_lengths = np.column_stack([one, first, one, second, one]).ravel()
    columns = {
        INPUT_IDS: rows_of(join_spans(np.append(ids, np.array(frame, np.int32)), span_starts, span_lengths), lengths),
        SECOND_SEGMENT: to_arrow((first + 2).astype(np.int32)),
        NEXT_SENTENCE_LABEL: table["is_random_next"].cast(pa.int8()),
    }
    if "bin_id" in table.column_names:
        columns[BIN] = table["bin_id"].cast(pa.int16())
    if is_masked:
        columns[MASKED_POSITIONS] = _positions_in(table["masked_lm_positions"].chunk(0).cast(pa.binary()))
        columns[MASKED_LABELS] = rows_of(ids[starts[2, 0] :], label_counts[0])
    return pa.table(columns)


def _ids_of(texts: pa.Array, lexicon: Lexicon | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids of all word pieces, and how many each text has. Each piece keeps its space, to save a copy."""
    has_pieces = to_numpy(pc.binary_length(texts)) > 0
    texts = texts if has_pieces.all() else texts.take(to_arrow(np.flatnonzero(has_pieces)))
    ended = pc.binary_join_element_wise(texts, *strings_of(["", " "]))
    _, offsets, characters = ended.buffers()
    text_ends = np.frombuffer(offsets, np.int32, len(ended) + 1)
    ends = np.append(0, np.flatnonzero(np.frombuffer(characters, np.uint8, text_ends[-1]) == ord(" ")) + 1)
    counts = np.zeros(len(has_pieces), np.int64)
    counts[has_pieces] = np.diff(np.searchsorted(ends, text_ends))
    if not lexicon:
        return np.zeros(counts.sum(), np.int32), counts
    pieces = pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends.astype(np.int32)), characters)
    ids = pc.index_in(pieces, lexicon.pieces_and_spaces)
    if ids.null_count:
        unknown = pieces.filter(ids.is_null())[0].as_buffer().to_pybytes()[:-1][:40].decode(errors="replace")
        raise Refused(f"does not fit the vocabulary, which lacks its piece {unknown!r}. Give the one that made it.")
    return to_numpy(ids), counts


def _positions_in(files: pa.Array) -> pa.Array:
    """Parses a column of `.npy` files. Bytes 8 and 9 hold a header's length, and each distinct header is read once."""
    _, offset_bytes, content = files.buffers()
    offsets = np.frombuffer(offset_bytes, np.int32, len(files) + 1, 4 * files.offset).astype(np.int64)
    data, starts, sizes = np.frombuffer(content or b"", np.uint8), offsets[:-1], np.diff(offsets)
    cut_off = "a row's mask positions are cut off"
    require((sizes >= 10).all(), cut_off)
    header_sizes = 10 + data[starts + 8].astype(np.int64) + 256 * data[starts + 9].astype(np.int64)
    require((sizes >= header_sizes).all(), cut_off)
    buffers = [None, *map(pa.py_buffer, (offsets_of(header_sizes), join_spans(data, starts, header_sizes)))]
    headers = pa.Array.from_buffers(pa.large_binary(), len(files), buffers).dictionary_encode()
    counts = np.fromiter(map(_count_in, headers.dictionary.to_pylist()), np.int64)[to_numpy(headers.indices)]
    require((sizes == header_sizes + _POSITION.itemsize * counts).all(), cut_off)
    positions = join_spans(data, starts + header_sizes, sizes - header_sizes).view(_POSITION)
    return rows_of(positions.astype(np.int32), counts)


@functools.lru_cache(maxsize=1024)
def _count_in(header: bytes) -> int:
    stream = io.BytesIO(header)
    require(np.lib.format.read_magic(stream) == (1, 0), "mask positions are no .npy file of version 1")
    shape, _, kind = np.lib.format.read_array_header_1_0(stream)
    require(len(shape) == 1 and kind == _POSITION, "mask positions are no list of uint16")
    return int(shape[0])


def _encoded(table: pa.Table, lexicon: Lexicon) -> list[pa.Array]:
    ids, lengths = flatten(table[INPUT_IDS])
    starts, second = offsets_of(lengths)[:-1], to_numpy(table[SECOND_SEGMENT])
    spans = [(starts + 1, second - 2), (starts + second, lengths - second - 1)]
    if (second < 2).any() or (second >= lengths).any() or (ids[starts + second - 1] != lexicon.vocabulary.sep).any():
        raise UserError("LDDL's format holds only pairs, [CLS] A [SEP] B [SEP], and a row is none. Choose another.")
    columns = [_joined(join_spans(ids, *span), span[1], lexicon) for span in spans]
    columns += [table[NEXT_SENTENCE_LABEL].cast(pa.bool_()), to_arrow(lengths.astype(np.uint16))]
    if MASKED_LABELS in table.column_names:
        positions, counts = flatten(table[MASKED_POSITIONS])
        rows = np.split(positions.astype(_POSITION), offsets_of(counts)[1:-1])
        columns.append(pa.array([_header_for(len(row)) + row.tobytes() for row in rows], pa.binary()))
        columns.append(_joined(*flatten(table[MASKED_LABELS]), lexicon))
    return columns + ([table[BIN].cast(pa.int64())] if BIN in table.column_names else [])


def _joined(ids: np.ndarray, lengths: np.ndarray, lexicon: Lexicon) -> pa.Array:
    for index in np.flatnonzero(np.bincount(ids)).tolist():
        if not (token := lexicon.tokens[index]) or token.split() != [token]:
            raise UserError(f"LDDL's format parts tokens by spaces, so it cannot hold {token!r}. Choose another.")
    pieces = pa.ListArray.from_arrays(to_arrow(offsets_of(lengths).astype(np.int32)), lexicon.pieces.take(ids))
    return pc.binary_join(pieces, " ")


@functools.cache
def _header_for(count: int) -> bytes:
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": _POSITION.str, "fortran_order": False, "shape": (count,)})
    return stream.getvalue()
