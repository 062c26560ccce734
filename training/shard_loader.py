"""A loader for training scripts of your own: padded batches with LDDL's keys, from shards of any format."""

import os
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bert_core.errors import UserError
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import ShardFile, shards_at
from corpus.samples.masking import Masked, Masker
from corpus.samples.ragged_arrays import flatten, offsets_of, take_rows, to_numpy
from corpus.samples.stored_masks import has_masks, stored_masks
from corpus.shards import INPUT_IDS, NEXT_SENTENCE_LABEL, SECOND_SEGMENT
from training.engine.ranks import Ranks

PaddedBatch = dict[str, Tensor]
BLOCK_ROWS = 512
"""This many rows are masked at once. For a single batch, numpy's calls would cost more than their work."""


class ShardLoader:
    """Each iteration is the next epoch. All ranks get equally many batches, and at each step one from the same bin.

    `path` is a folder, a glob or an s3:// URL, and `vocab` anything that --tokenizer takes. `batch_size` is that of
    one rank. Without `rank` and `world_size`, those of `torch.distributed` are used.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        vocab: str | os.PathLike[str],
        batch_size: int = 64,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        seed: int = 12345,
        start_epoch: int = 0,
        mask_rate: float = 0.15,
        shuffle_rows: int = 16384,
        alignment: int = 8,
        ignore_index: int = -1,
    ) -> None:
        ranks = Ranks.current(torch.device("cpu"))
        self.rank = ranks.rank if rank is None else rank
        self.world_size = ranks.size if world_size is None else world_size
        if min(batch_size, shuffle_rows, alignment) < 1 or not 0 <= self.rank < self.world_size:
            raise UserError("batch_size, shuffle_rows and alignment must be 1 or more, and rank below world_size.")
        self.batch_size, self.seed, self.epoch = batch_size, seed, start_epoch
        self.shuffle_rows, self.alignment, self.ignore_index = shuffle_rows, alignment, ignore_index
        self._lexicon = Lexicon.named(os.fspath(vocab))
        self._masker = Masker(self._lexicon.vocabulary, mask_rate)

        bins: dict[int, dict[ShardFile, int]] = defaultdict(dict)
        for shard in shards_at(os.fspath(path)):
            if not shard.is_heldout:
                bins[shard.format.bin_of(shard.file_name) or 0][shard] = shard.count()
        self._bins = [bins[number] for number in sorted(bins)]
        self._shares = [sum(shards.values()) // self.world_size for shards in self._bins]
        if not any(self._shares):
            raise UserError(f"{path} has too few rows for {self.world_size} ranks.")

    def __len__(self) -> int:
        return sum(self._batch_counts)

    def __iter__(self) -> Iterator[PaddedBatch]:
        epoch, self.epoch = self.epoch, self.epoch + 1
        return _one_ahead(self._batches(epoch))

    @property
    def _batch_counts(self) -> list[int]:
        return [-(-share // self.batch_size) for share in self._shares]

    def _batches(self, epoch: int) -> Iterator[PaddedBatch]:
        common, own = (np.random.default_rng([self.seed, epoch, stream]) for stream in (0, 1 + self.rank))
        streams = []
        for shards, share in zip(self._bins, self._shares, strict=True):
            order = [*shards.items()]
            common.shuffle(order)
            streams.append(self._padded(self._shuffled(self._rows(order, self.rank * share, share), own), own))
        for number in common.permutation(np.repeat(np.arange(len(streams)), self._batch_counts)):
            yield next(streams[number])

    def _rows(self, shards: list[tuple[ShardFile, int]], skip: int, wanted: int) -> Iterator[pa.Table]:
        """Yields `wanted` rows after the first `skip`, across shards, so that any shards divide among any ranks."""
        for shard, size in shards:
            if skip >= size:
                skip -= size
                continue
            for rows in shard.read(self._lexicon):
                mine, skip = rows.slice(min(skip, len(rows)), wanted), max(0, skip - len(rows))
                yield mine
                if not (wanted := wanted - len(mine)):
                    return

    def _shuffled(self, tables: Iterator[pa.Table], random: np.random.Generator) -> Iterator[pa.Table]:
        """Yields shuffled blocks of whole batches. Only the very last batch can be short."""
        waiting: list[pa.Table] = []
        is_last = False
        block = self.batch_size * max(1, BLOCK_ROWS // self.batch_size)
        while not is_last:
            while sum(map(len, waiting)) < max(self.shuffle_rows, self.batch_size):
                if (rows := next(tables, None)) is None:
                    is_last = True
                    break
                waiting.append(rows)
            if len({tuple(rows.column_names) for rows in waiting}) > 1:
                raise UserError("Some shards have stored masks or pairs, and others none. Give a glob with one kind.")
            window = pa.concat_tables(waiting)
            window = take_rows(window, random.permutation(len(window)))
            end = len(window) if is_last else len(window) - len(window) % self.batch_size
            yield from (window[start : min(start + block, end)] for start in range(0, end, block))
            waiting = [window[end:]]

    def _padded(self, blocks: Iterator[pa.Table], random: np.random.Generator) -> Iterator[PaddedBatch]:
        for rows in blocks:
            ids, lengths = flatten(rows[INPUT_IDS])
            masked: Masked | None = stored_masks(rows) if has_masks(rows) else None
            if not masked or not len(masked.labels):
                masked = self._masker.mask(ids, lengths, random.integers(2**64, size=len(rows), dtype=np.uint64))
            shown, labels = masked.ids.astype(np.int64), np.full(len(ids), self.ignore_index, np.int64)
            labels[masked.positions] = masked.labels
            has_pairs = SECOND_SEGMENT in rows.column_names
            second = to_numpy(rows[SECOND_SEGMENT]) if has_pairs else lengths
            is_random = to_numpy(rows[NEXT_SENTENCE_LABEL]) if has_pairs else np.zeros_like(lengths)
            offsets = offsets_of(lengths)
            for start in range(0, len(rows), self.batch_size):
                end = min(start + self.batch_size, len(rows))
                columns = np.arange(-(-lengths[start:end].max() // self.alignment) * self.alignment)
                is_token, tokens = columns < lengths[start:end, None], slice(offsets[start], offsets[end])
                batch = {
                    "input_ids": _filled(is_token, shown[tokens], self._lexicon.vocabulary.pad),
                    "token_type_ids": is_token & (columns >= second[start:end, None]),
                    "attention_mask": is_token,
                    "labels": _filled(is_token, labels[tokens], self.ignore_index),
                    "next_sentence_labels": is_random[start:end],
                }
                yield {name: torch.from_numpy(values.astype(np.int64, copy=False)) for name, values in batch.items()}


def _filled(is_token: np.ndarray, values: np.ndarray, filler: int) -> np.ndarray:
    padded = np.full(is_token.shape, filler, np.int64)
    padded[is_token] = values
    return padded


def _one_ahead(batches: Iterator[PaddedBatch]) -> Iterator[PaddedBatch]:
    """Makes the next batch in a thread while the caller trains on this one."""
    with ThreadPoolExecutor(1, "loader") as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch
