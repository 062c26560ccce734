"""Lists the formats of shards. Each is recognised by content, and a new one is a `ShardFormat` in `FORMATS`."""

from bert_core.settings import ShardFormatName
from corpus.formats.base import ShardFormat
from corpus.formats.hdf5 import MlperfHdf5, NvidiaHdf5, VariableLengthHdf5
from corpus.formats.lddl import Lddl
from corpus.formats.native import Native
from corpus.formats.tfrecord import TfRecord

FORMATS: dict[ShardFormatName, ShardFormat] = {
    "native": Native(),
    "lddl": Lddl(),
    "hdf5": NvidiaHdf5(),
    "hdf5-mlperf": MlperfHdf5(),
    "hdf5-varlength": VariableLengthHdf5(),
    "tfrecord": TfRecord(),
}
