"""Finds the shards among a user's files, on disk or on S3, and reads them with every row checked."""

import re
import tokenize
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from bert_core.errors import UserError
from bert_core.events import say, warn
from bert_core.storage import s3
from bert_core.storage.manifest import MANIFEST
from corpus.formats import FORMATS
from corpus.formats.base import LONGEST_ROW, Refused, ShardFormat, require
from corpus.formats.lexicon import Lexicon
from corpus.readers.files.verified_file import open_verified
from corpus.samples.ragged_arrays import flatten, to_numpy
from corpus.samples.stored_masks import has_masks
from corpus.shards import BIN, INPUT_IDS, MASKED_LABELS, MASKED_POSITIONS, TRAIN
from corpus.sources import local
from corpus.sources import s3 as s3_source
from corpus.sources.splits import shard_splits

SNIFFED_FILES = 3
S3_BLOCK_BYTES = 4 << 20
_NAMED_AS_SHARD = re.compile(r"\.(hdf5|h5|tf_?records?(-\d+-of-\d+)?|parquet_\d+)(\.gz)?$", re.IGNORECASE)
_LIBRARY_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError, TypeError, IndexError, RuntimeError)
_NPY_ERRORS = (SyntaxError, tokenize.TokenError)


@dataclass(frozen=True)
class Candidate:
    """A file that may be a shard."""

    name: str
    """Messages call the file by this name."""
    location: str
    """The bytes are read from this path or s3:// URL."""
    size: int
    checksums: bytes | None = field(default=None, kw_only=True, repr=False)
    """If checksums are given, each block of a local file is verified as it is read."""

    @staticmethod
    def local(path: Path) -> "Candidate":
        return Candidate(str(path), str(path), path.stat().st_size)

    @property
    def file_name(self) -> str:
        return PurePosixPath(self.name).name

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Opens the file. An error while it is open becomes a UserError that names the file."""
        try:
            with ExitStack() as stack:
                if s3.is_url(self.location):
                    stack.enter_context(s3.explained(f"read {self.location}"))
                    options = {"block_size": S3_BLOCK_BYTES, "cache_type": "blockcache", "size": self.size}
                    yield stack.enter_context(s3.filesystem().open(self.location, **options))
                elif self.checksums:
                    yield stack.enter_context(open_verified(Path(self.location), self.checksums))
                else:
                    yield stack.enter_context(Path(self.location).open("rb"))
        except Refused as refusal:
            raise UserError(f"{self.name} {refusal}") from None
        except (*_LIBRARY_ERRORS, *_NPY_ERRORS, OverflowError) as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"{self.name} is damaged or cut off ({cause}). Fetch it again, or move it away.") from None

    def find_format(self) -> ShardFormat | None:
        with self.open() as stream:
            head = stream.read(16)
            return next((each for each in FORMATS.values() if each.recognises(head, stream)), None)


@dataclass(frozen=True)
class ShardFile(Candidate):
    format: ShardFormat
    split: str = TRAIN
    """This is `train`, or else the word that marks the file as held out, such as NVIDIA's `test`."""

    @property
    def is_heldout(self) -> bool:
        return self.split != TRAIN

    def count(self) -> int:
        with self.open() as stream:
            return self.format.count(stream)

    def read(self, lexicon: Lexicon | None) -> Iterator[pa.Table]:
        with self.open() as stream:
            for rows in filter(len, self.format.read(stream, lexicon)):
                _check(rows)
                if lexicon and (sign := lexicon.misfit(rows)):
                    raise Refused(f"does not fit the vocabulary: {sign}. Give the one that made it.")
                yield rows


def shards_at(source: str) -> list[ShardFile]:
    """Returns the shards in a file, a folder or a glob, on disk or on S3."""
    if s3.is_url(source):
        files = [Candidate(file.location, file.location, file.size or 0) for file in s3_source.list_files(source)]
    else:
        files = list(map(Candidate.local, local.list_files(source)))
    if not a_shard_among(files):
        raise UserError(f"{source} holds no shards: no Parquet of LDDL's or ours, no HDF5 and no TFRecord.")
    return shards_among(files)


def a_shard_among(files: list[Candidate]) -> ShardFile | None:
    """Returns any one shard, or None. It opens only a few files, so that a million texts are not opened twice."""
    named = [file for file in files if _NAMED_AS_SHARD.search(file.name)]
    tables = [file for file in files if file.name.lower().endswith(".parquet")]
    largest = sorted(files, key=lambda file: -file.size)
    for file in dict.fromkeys(file for some in (named, tables, largest) for file in some[:SNIFFED_FILES]):
        if found := file.find_format():
            return ShardFile(file.name, file.location, file.size, found)
    if named:
        raise _no_shard(named[0])
    return None


def shards_among(files: list[Candidate], *, alone: bool = False) -> list[ShardFile]:
    """Returns the shards, with their splits. Other files get a warning, or an error if the shards must be `alone`."""
    formats = {file: file.find_format() for file in files}
    shards = [
        ShardFile(file.name, file.location, file.size, found, checksums=file.checksums)
        for file, found in formats.items()
        if found
    ]
    if other := next((shard for shard in shards if shard.format is not shards[0].format), None):
        raise UserError(
            f"{shards[0].name} is {shards[0].format.name} and {other.name} is {other.format.name}. "
            "Give a folder or a glob with one format."
        )
    patterns = {_pattern(shard) for shard in shards}
    others = [file for file, found in formats.items() if not found and file.file_name != MANIFEST]
    for file in others:
        if _NAMED_AS_SHARD.search(file.name) or _pattern(file) in patterns:
            raise _no_shard(file)
    if others and alone:
        raise UserError(f"{shards[0].name} is a finished shard, and {others[0].name} is none. Give shards or text.")
    if others:
        listed = ", ".join(file.file_name for file in others[:3]) + (", …" if len(others) > 3 else "")
        warn(f"Beside the shards lie files that are none, and are not read: {listed} ({len(others):,} in all).")
    shards = _without_originals(shards)
    splits = shard_splits([shard.name for shard in shards])
    if TRAIN not in splits:
        return shards
    return [replace(shard, split=split) for shard, split in zip(shards, splits, strict=True)]


def _pattern(file: Candidate) -> str:
    return re.sub(r"\d+", "0", file.file_name)


def _no_shard(file: Candidate) -> UserError:
    is_compressed = file.name.lower().endswith(".gz")
    cause = "is compressed. Unpack it" if is_compressed else "is damaged at its start. Fetch it again"
    return UserError(f"{file.name} is named like a shard, and {cause}, or move it away.")


def _without_originals(shards: list[ShardFile]) -> list[ShardFile]:
    """Leaves out LDDL's `part.*` files where `--keep-orig` has kept them beside the `shard-*` with the same rows."""
    bins: dict[object, list[ShardFile]] = {}
    for shard in shards:
        bins.setdefault((PurePosixPath(shard.name).parent, shard.format.bin_of(shard.file_name)), []).append(shard)
    copies: set[ShardFile] = set()
    for files in bins.values():
        originals = [file for file in files if re.match(r"part\.\d+\.parquet", file.file_name)]
        balanced = [file for file in files if re.match(r"shard-\d+\.parquet", file.file_name)]
        if originals and balanced:
            before, after = (sum(file.count() for file in some) for some in (originals, balanced))
            if before != after:
                raise UserError(
                    f"{originals[0].name} and its kind hold {before:,} rows, and the shard-* files beside them "
                    f"{after:,}, as after an unfinished balancing. Give a glob for the kind that is whole."
                )
            copies.update(originals)
    if copies:
        say(f"{len(copies):,} part.* files are not read, since the balanced shard-* files hold their rows.")
    return [shard for shard in shards if shard not in copies]


def _check(rows: pa.Table) -> None:
    ids, lengths = flatten(rows[INPUT_IDS])
    require(lengths.min() > 0 and ids.min() >= 0, "a row is empty or has a negative id")
    require(lengths.max() <= LONGEST_ROW, f"a row has over {LONGEST_ROW:,} tokens")
    if BIN in rows.column_names:
        require(to_numpy(rows[BIN]).min() >= 0, "a bin's number is negative")
    if has_masks(rows):
        (positions, counts), (labels, label_counts) = flatten(rows[MASKED_POSITIONS]), flatten(rows[MASKED_LABELS])
        require(np.array_equal(counts, label_counts), "a row's mask positions and labels differ in number")
        is_inside = (positions > 0) & (positions < np.repeat(lengths, counts))
        require(is_inside.all() and labels.min(initial=0) >= 0, "a masked position lies outside its row")
