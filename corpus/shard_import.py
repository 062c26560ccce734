"""The preprocess stage for a corpus that is shards already: their rows become parts, ready to be balanced."""

import itertools
import json
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.files import flush_to_disk, write_json
from bert_core.manifest import Counters
from bert_core.parallel import map_parts
from bert_core.settings import Settings
from bert_core.store import USES, Store
from corpus.arrays import count_values, flatten, take_rows, to_numpy
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import Candidate, ShardFile, a_shard_among, shards_among
from corpus.formats.survey import Survey
from corpus.parts import write_part
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER, PreprocessJob, start_or_resume
from corpus.samples import with_bins
from corpus.shards import (
    BIN,
    HELDOUT,
    HELDOUT_DOCUMENTS,
    INPUT_IDS,
    MASK_COLUMNS,
    PAIR_COLUMNS,
    TRAIN,
    write_samples,
)
from corpus.sources.files import CorpusFile
from corpus.stored_masks import without_masks

VERSION = 1
GROUP_BYTES, PART_TOKENS = 24 << 20, 12_000_000
HELDOUT_ROWS = 8192
"""Over all groups. Training scores no more than a quarter of that."""


class Group(NamedTuple):
    number: int
    shards: list[ShardFile]
    heldout_stride: int | None
    """Every so many rows are held out. None if other files are."""
    heldout_room: int


def are_shards(files: list[CorpusFile], store: Store) -> bool:
    return a_shard_among(_candidates(files, store)) is not None


def check_settings(settings: Settings, shard: str) -> None:
    """Refuses what only text could give."""
    given = {
        "corpus.max_documents": settings.corpus.max_documents,
        "corpus.weights": settings.corpus.weights,
        "nightly=continue": settings.nightly == "continue",
        "samples in a later phase": any(phase.samples != settings.samples for phase in settings.phases),
    }
    if name := next((name for name, value in given.items() if value), None):
        raise UserError(f"{shard} is a finished shard, and {name} can only be had from text. Leave that out.")
    if not (settings.tokenizer.source or settings.model.init_from):
        raise UserError(f"{shard} is a finished shard. Give the vocabulary that made it with --tokenizer.")


def import_shards(job: PreprocessJob) -> Counters:
    check_settings(job.settings, job.files[0].name)
    assert job.tokenizer_key
    job.fetch(*(file.path for file in job.files))
    shards = shards_among(_candidates(job.files, job.store), alone=len(job.settings.corpus.sources) > 1)
    tokenizer = job.store.get("tokenizer", job.tokenizer_key)
    scratch = start_or_resume(job.folder, tokenizer)
    lexicon = Lexicon(job.folder / TOKENIZER)
    first = next((rows for shard in shards if not shard.is_heldout for rows in shard.read(lexicon)), None)
    if first is None:
        raise UserError(f"{shards[0].name} and the shards beside it have no rows.")

    importer = Importer(job.folder, scratch, job.settings, lexicon, is_masked=Survey.of(first).masked > 0)
    totals: Counter[str] = Counter()
    token_counts, longest = np.zeros(lexicon.vocabulary.size, np.int64), 0
    for file in map_parts(importer, _groups(shards, job.settings), "Reading shards", "parts", beside_driver=True):
        group = json.loads(file.read_bytes())
        totals.update(group["totals"])
        token_counts += group["token_counts"]
        longest = max(longest, group["longest"])
    for source in job.files:
        source.require_unchanged()
    if not totals["train_samples"] or not totals["heldout_samples"]:
        raise UserError("The shards have too few rows: one is needed to train on, and one to hold out.")
    highest = int(np.flatnonzero(token_counts)[-1])
    if totals["train_tokens"] > len(token_counts) > 2 * highest:
        warn(f"The shards' ids end at {highest:,}, and the vocabulary has {len(token_counts):,}. Is it theirs?")
    np.save(job.folder / TOKEN_COUNTS, token_counts)
    shutil.rmtree(scratch)
    return {
        **totals,
        "formats": {shards[0].format.name: len(shards)},
        "heldout_files": sum(shard.is_heldout for shard in shards),
        "longest": longest,
        "stored_masks": importer.is_masked,
        "vocabulary_size": lexicon.vocabulary.size,
        "tokenizer_key": job.tokenizer_key,
        USES: tokenizer.as_used,
    }


@dataclass(frozen=True)
class Importer:
    folder: Path
    scratch: Path
    settings: Settings
    lexicon: Lexicon
    is_masked: bool

    def __call__(self, group: Group) -> Path:
        """Returns the file of the group's counters. It is written last, so a rerun does only the missing groups."""
        finished = self.scratch / f"group-{group.number}.json"
        if not finished.exists():
            write_json(finished, self._import(group))
        return finished

    def _import(self, group: Group) -> Counters:
        totals: Counter[str] = Counter()
        token_counts, longest = np.zeros(self.lexicon.vocabulary.size, np.int64), 0
        for index, rows in enumerate(self._parts(group.shards, totals)):
            name = f"part-{group.number:05}-{index:03}"
            longest = max(longest, int(flatten(rows[INPUT_IDS])[1].max()))
            candidates = np.arange(0, len(rows), group.heldout_stride) if group.heldout_stride else np.arange(0)
            heldout = candidates[: group.heldout_room - totals["heldout_samples"]]
            if len(heldout):
                tokens = self._write_heldout(without_masks(take_rows(rows, heldout)), name)
                totals.update(heldout_samples=len(heldout), heldout_tokens=tokens)
            if group.shards[0].is_heldout or len(heldout) == len(rows):
                continue
            order = np.random.default_rng([self.settings.samples.seed, group.number, index]).permutation(len(rows))
            rows = self._write_train(take_rows(rows, order[~np.isin(order, heldout)]), name)
            ids, _ = flatten(without_masks(rows)[INPUT_IDS])
            token_counts += count_values(ids, len(token_counts))
            totals.update(train_samples=len(rows), train_tokens=len(ids))
        return {"totals": totals, "token_counts": token_counts.tolist(), "longest": longest}

    def _parts(self, shards: list[ShardFile], totals: Counter[str]) -> Iterator[pa.Table]:
        waiting, tokens = [], 0
        for shard in shards:
            for rows in shard.read(self.lexicon):
                survey = Survey.of(rows)
                totals.update(rows=survey.rows, pairs=survey.pairs)
                waiting.append(self._as_needed(rows, survey, shard))
                if (tokens := tokens + survey.tokens) >= PART_TOKENS:
                    yield pa.concat_tables(waiting).combine_chunks()
                    waiting, tokens = [], 0
        if waiting:
            yield pa.concat_tables(waiting).combine_chunks()

    def _as_needed(self, rows: pa.Table, survey: Survey, shard: ShardFile) -> pa.Table:
        if (survey.masked > 0) != self.is_masked:
            raise UserError(
                f"{shard.name} has {'no ' * self.is_masked}stored masks, unlike the shards before it. "
                "Give a folder or a glob with one kind."
            )
        with_pairs = self.settings.samples.objective == "mlm-nsp"
        if with_pairs and not survey.pairs:
            raise UserError(f"{shard.name} holds no sentence pairs. Set samples.objective=mlm.")
        return rows.select([INPUT_IDS, *PAIR_COLUMNS * with_pairs, *MASK_COLUMNS * self.is_masked])

    def _write_train(self, rows: pa.Table, name: str) -> pa.Table:
        if bin_size := self.settings.samples.bin_size:
            rows = with_bins(rows, bin_size)
            rows = take_rows(rows, np.argsort(to_numpy(rows[BIN]), kind="stable"))
        write_part(rows, file := self.folder / TRAIN / f"{name}.arrow")
        flush_to_disk(file)
        return rows

    def _write_heldout(self, rows: pa.Table, name: str) -> int:
        samples, documents = (self.folder / each / f"{name}.parquet" for each in (HELDOUT, HELDOUT_DOCUMENTS))
        write_samples(rows, samples)
        pq.write_table(pa.table({"ids": rows[INPUT_IDS]}), documents, compression="zstd")
        flush_to_disk(samples)
        flush_to_disk(documents)
        return len(flatten(rows[INPUT_IDS])[0])


def _candidates(files: list[CorpusFile], store: Store) -> list[Candidate]:
    return [Candidate(file.name, store.nearest(file.path), file.size) for file in files]


def _groups(shards: list[ShardFile], settings: Settings) -> list[Group]:
    train, named = (_pooled([shard for shard in shards if shard.is_heldout == flag]) for flag in (False, True))
    stride = None if named else round(1 / settings.corpus.heldout_fraction)
    room = -(-HELDOUT_ROWS // len(named or train))
    pools = [*((pool, stride) for pool in train), *((pool, 1) for pool in named)]
    return [Group(number, *pool, room) for number, pool in enumerate(pools)]


def _pooled(shards: list[ShardFile]) -> list[list[ShardFile]]:
    starts = itertools.accumulate((shard.size for shard in shards), initial=0)
    pools = itertools.groupby(zip(starts, shards, strict=False), lambda pair: pair[0] // GROUP_BYTES)
    return [[shard for _, shard in pool] for _, pool in pools]
