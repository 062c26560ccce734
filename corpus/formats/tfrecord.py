"""Reads and writes BERT's TFRecord shards: `tf.train.Example` messages, each with its length and two checksums."""

import functools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
import pyarrow as pa

from corpus.formats.base import TABLE_ROWS, AddRows, Refused, ShardFormat, ShardLayout, Widths, require
from corpus.formats.features import IDS, PADDED, POSITIONS, WEIGHTS, from_padded, refuse_packed, to_padded
from corpus.formats.lexicon import Lexicon

HEADER, CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
LARGEST_RECORD = 1 << 20
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type { name: "Floats" field { name: "value" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
message_type { name: "Integers" field { name: "value" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
message_type { name: "Feature"
    field { name: "floats" number: 2 type_name: "Floats" } field { name: "integers" number: 3 type_name: "Integers" } }
message_type { name: "Entry"
    field { name: "name" number: 1 type: TYPE_STRING } field { name: "feature" number: 2 type_name: "Feature" } }
message_type { name: "Features" field { name: "entries" number: 1 type_name: "Entry" label: LABEL_REPEATED } }
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""


class TfRecord(ShardFormat):
    name = "tfrecord"
    is_padded = needs_masks = True

    def recognises(self, head: bytes, stream: BinaryIO) -> bool:
        return len(head) >= HEADER.size and HEADER.unpack_from(head)[1] == masked_crc(head[:8])

    def read(self, stream: BinaryIO, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        examples = map(_features_in, records(stream))
        while block := list(islice(examples, TABLE_ROWS)):
            for name in block[0]:
                sizes = {len(example[name]) for example in block}
                require(len(sizes) == 1, f"its records differ in the size of {name}")
            yield from_padded({name: np.stack([example[name] for example in block]) for name in block[0]})

    def count(self, stream: BinaryIO) -> int:
        return sum(1 for _ in records(stream))

    def widths(self, stream: BinaryIO) -> Widths | None:
        features = _features_in(next(records(stream)))
        return Widths(len(features[IDS]), len(features[POSITIONS]))

    def file_name(self, number: int, count: int, length_bin: int | None) -> str:
        return f"part_training_{number}.tfrecord"

    @contextmanager
    def writer(self, path: Path, layout: ShardLayout, rows: int) -> Iterator[AddRows]:
        def add(table: pa.Table) -> None:
            padded = to_padded(table, layout.widths)
            features = {name: values.reshape(len(table), -1) for name, values in padded.items()}
            for row in range(len(table)):
                example = _example_type()()
                for name, values in features.items():
                    feature = example.features.entries.add(name=name).feature
                    (feature.floats if name == WEIGHTS else feature.integers).value.extend(values[row].tolist())
                file.write(framed(example.SerializeToString()))

        with path.open("wb") as file:
            yield add


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def framed(payload: bytes) -> bytes:
    header = HEADER.pack(len(payload), masked_crc(len(payload).to_bytes(8, "little")))
    return header + payload + CHECKSUM.pack(masked_crc(payload))


def records(stream: BinaryIO) -> Iterator[bytes]:
    number = 0
    while header := stream.read(HEADER.size):
        number += 1
        require(len(header) == HEADER.size, f"it ends inside record {number:,}")
        length, checksum = HEADER.unpack(header)
        require(checksum == masked_crc(header[:8]), f"the length of record {number:,} fails its checksum")
        if length > LARGEST_RECORD:
            raise Refused("is TFRecord, but no BERT shard: a record is over 1 MiB. Move it away.")
        payload, end = stream.read(length), stream.read(CHECKSUM.size)
        require(len(end) == CHECKSUM.size, f"it ends inside record {number:,}")
        require(CHECKSUM.unpack(end)[0] == masked_crc(payload), f"record {number:,} fails its checksum")
        yield payload


def _features_in(record: bytes) -> dict[str, np.ndarray]:
    from google.protobuf.message import DecodeError

    try:
        found = {entry.name: entry.feature for entry in _example_type().FromString(record).features.entries}
    except DecodeError:
        found = {}
    refuse_packed(found)
    if missing := [name for name in (*PADDED, WEIGHTS) if name not in found]:
        raise Refused(f"is TFRecord, but no BERT shard that is supported: it has no {missing[0]}. Move it away.")
    integers = {name: np.array(found[name].integers.value, np.int64) for name in PADDED}
    return integers | {WEIGHTS: np.array(found[WEIGHTS].floats.value, np.float32)}


@functools.cache
def _example_type() -> Any:
    """Builds as much of TensorFlow's `Example` message as BERT uses. On the wire, a map is a list of entries."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
