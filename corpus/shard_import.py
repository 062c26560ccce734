"""Does the work of preprocess for a corpus that is shards already: it checks their rows and holds some out."""

import itertools
import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.cluster.parallel import map_parts
from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.files import flush_to_disk, json_digest, replacing, write_json
from bert_core.results.data import ImportCounts
from bert_core.settings import Settings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Store
from corpus import shard_split
from corpus.filters.overlap import DevTexts
from corpus.formats.lexicon import Lexicon
from corpus.formats.shard_files import Candidate, ShardFile, a_shard_among, shards_among
from corpus.formats.survey import Survey
from corpus.preprocess import TOKEN_COUNTS, TOKENIZER, PreprocessJob, start_or_resume
from corpus.readers.files.verified_file import block_checksums
from corpus.samples.chunks_and_pairs import with_bins
from corpus.samples.part_files import read_part, write_part
from corpus.samples.ragged_arrays import count_values, flatten, take_rows, to_numpy
from corpus.samples.stored_masks import without_masks
from corpus.shard_split import HeldoutSplit, PartOverlap, RowLetters
from corpus.shards import BIN, HELDOUT, HELDOUT_DOCUMENTS, INPUT_IDS, MASK_COLUMNS, PAIR_COLUMNS, TRAIN, write_samples
from corpus.sources.files import CorpusFile
from corpus.sources.splits import shard_splits

VERSION = 2
GROUP_BYTES, PART_TOKENS = 24 << 20, 12_000_000
HELDOUT_ROWS = 8192
"""At most this many rows are held out in all. Training scores no more than a quarter of them."""


class ImportShardsJob(PreprocessJob):
    def run(self) -> Counters:
        return import_shards(self)


class InputGroup(NamedTuple):
    """The shards that one task reads."""

    number: int
    shards: list[ShardFile]
    heldout_stride: int | None
    """One in this many rows is a candidate for holding out. It is None if whole files are held out instead."""
    heldout_room: int


class ImportedPart(NamedTuple):
    """Checked rows of one group, which wait in a file until all parts have been compared."""

    group: int
    number: int
    """Parts are numbered within their group."""
    is_trained_on: bool
    candidates: list[int]
    """These rows are held out, unless too many training rows would be lost as their copies."""

    @property
    def name(self) -> str:
        return f"part-{self.group:05}-{self.number:03}"


def shards_digest(files: list[CorpusFile]) -> str:
    """Identifies the files' content, and what their names say about which are held out."""
    splits = shard_splits([file.name for file in files])
    named = zip(files, splits, strict=True)
    return json_digest([(PurePosixPath(file.name).name, split, file.digest) for file, split in named])


def are_shards(files: list[CorpusFile], store: Store) -> bool:
    return bool(a_shard_among([Candidate(file.name, store.nearest(file.content.path), file.size) for file in files]))


def check_settings(settings: Settings, shard: str) -> None:
    """Refuses the settings that need text, in a message that names `shard`."""
    given = {
        "corpus.max_documents": settings.corpus.max_documents,
        "an embedder": settings.trains_embedder,
        "corpus.weights": settings.corpus.weights,
        "tokenizer.relearn": settings.tokenizer.relearn,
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
    files = map_parts(_verified, job.files, "Verifying", "files", beside_driver=True)
    shards = shards_among(files, alone=len(job.settings.corpus.sources) > 1)
    tokenizer = job.store.get("tokenizer", job.tokenizer_key)
    scratch = start_or_resume(job.folder, tokenizer)
    lexicon = Lexicon(job.folder / TOKENIZER)
    first = next((rows for shard in shards if not shard.is_heldout for rows in shard.read(lexicon)), None)
    if first is None:
        raise UserError(f"{shards[0].name} and the shards beside it have no rows.")

    importer = Importer(job.folder, scratch, job.settings, lexicon, is_masked=Survey.of(first).masked > 0)
    groups = map_parts(importer.read, _groups(shards, job.settings), "Reading shards", "parts", beside_driver=True)
    parts = [ImportedPart(*part) for group in groups for part in group["parts"]]
    totals = Counter({name: sum(group[name] for group in groups) for name in ("rows", "pairs")})
    split = importer.split(parts, job.evaluation_sentences)
    work = [(part, _in_part(split, number)) for number, part in enumerate(parts)]
    token_counts = np.zeros(lexicon.vocabulary.size, np.int64)
    for file in map_parts(importer.write, work, "Making samples", "parts", beside_driver=True):
        written = json.loads(file.read_bytes())
        totals.update(written["totals"])
        token_counts += written["token_counts"]
    if not totals["train_samples"] or not totals["heldout_samples"]:
        left_out = f"{totals['heldout_copies']:,} repeat a held-out row, and {totals['dev_rows']:,} quote a dev set"
        aside = f" Of {totals['rows']:,}, {left_out}." if totals["heldout_copies"] or totals["dev_rows"] else ""
        raise UserError(f"The shards have too few rows: one is needed to train on, and one to hold out.{aside}")
    highest = int(np.flatnonzero(token_counts)[-1])
    if totals["train_tokens"] > len(token_counts) > 2 * highest:
        warn(f"The shards' ids end at {highest:,}, and the vocabulary has {len(token_counts):,}. Is it theirs?")
    np.save(job.folder / TOKEN_COUNTS, token_counts)
    shutil.rmtree(scratch)
    return ImportCounts(
        **totals,
        formats={shards[0].format.name: len(shards)},
        heldout_files=sum(shard.is_heldout for shard in shards),
        longest=max(group["longest"] for group in groups),
        stored_masks=importer.is_masked,
        vocabulary_size=lexicon.vocabulary.size,
        tokenizer_key=job.tokenizer_key,
        uses=tokenizer.as_used,
    ).model_dump()


@dataclass(frozen=True)
class Importer:
    """The three steps of an import. Each leaves its result in `scratch` last, so that a rerun skips what is done."""

    folder: Path
    scratch: Path
    settings: Settings
    lexicon: Lexicon
    is_masked: bool

    def read(self, group: InputGroup) -> Counters:
        """Checks a group's rows, and cuts them into parts."""
        finished = _write_once(self.scratch / f"group-{group.number}.json", partial(self._read, group))
        return dict(json.loads(finished.read_bytes()))

    def split(self, parts: list[ImportedPart], dev_texts: tuple[str, ...]) -> HeldoutSplit:
        """Compares the candidates and the dev texts with every part, and decides which rows are not trained on."""
        finished = self.scratch / "split.npz"
        if not finished.exists():
            with replacing(finished) as temporary, temporary.open("wb") as file:
                np.savez(file, **self._split(parts, dev_texts)._asdict())
        with np.load(finished) as arrays:
            return HeldoutSplit(**arrays)

    def write(self, work: tuple[ImportedPart, HeldoutSplit]) -> Path:
        """Writes a part's samples, and returns the file with its counters."""
        part, split = work
        finished = _write_once(self.scratch / f"{part.name}.json", partial(self._write, part, split))
        self._file_of(part).unlink(missing_ok=True)
        return finished

    def _file_of(self, part: ImportedPart) -> Path:
        return self.scratch / f"{part.name}.arrow"

    def _read(self, group: InputGroup) -> Counters:
        totals: Counter[str] = Counter(rows=0, pairs=0)
        parts, room, longest = [], group.heldout_room, 0
        for number, rows in enumerate(self._parts(group.shards, totals)):
            longest = max(longest, int(flatten(rows[INPUT_IDS])[1].max()))
            candidates = list(range(0, len(rows), group.heldout_stride)[:room]) if group.heldout_stride else []
            room -= len(candidates)
            parts.append(part := ImportedPart(group.number, number, not group.shards[0].is_heldout, candidates))
            write_part(rows if part.is_trained_on else rows[: len(candidates)], self._file_of(part))
            flush_to_disk(self._file_of(part))
        return {**totals, "parts": parts, "longest": longest}

    def _split(self, parts: list[ImportedPart], dev_texts: tuple[str, ...]) -> HeldoutSplit:
        letters = RowLetters(self.folder / TOKENIZER)
        places = [number << 32 | row for number, part in enumerate(parts) for row in part.candidates]
        candidates: list[bytes] = []
        for part in filter(lambda part: part.candidates, parts):
            candidates += letters.of_rows(take_rows(read_part(self._file_of(part)), np.array(part.candidates)))
        files = {number: self._file_of(part) for number, part in enumerate(parts) if part.is_trained_on}
        compare = partial(_compare, letters, candidates, DevTexts(letters.of_texts(dev_texts)))
        findings = map_parts(compare, list(files.values()), "Looking for copies", "parts", beside_driver=True)
        rows, fraction = sum(len(read_part(file)) for file in files.values()), self.settings.corpus.heldout_fraction
        by_part = dict(zip(files, findings, strict=True))
        return shard_split.split(np.array(places, np.int64), candidates, by_part, rows, fraction)

    def _write(self, part: ImportedPart, split: HeldoutSplit) -> Counters:
        rows = read_part(self._file_of(part))
        totals = Counter(heldout_copies=len(split.copies), dev_rows=len(split.quoting))
        token_counts = np.zeros(self.lexicon.vocabulary.size, np.int64)
        if len(split.heldout):
            tokens = self._write_heldout(without_masks(take_rows(rows, split.heldout)), part.name)
            totals.update(heldout_samples=len(split.heldout), heldout_tokens=tokens)
        order = np.random.default_rng([self.settings.samples.seed, part.group, part.number]).permutation(len(rows))
        if part.is_trained_on and len(order := order[~np.isin(order, np.concatenate(split))]):
            rows = self._write_train(take_rows(rows, order), part.name)
            ids, _ = flatten(without_masks(rows)[INPUT_IDS])
            token_counts = count_values(ids, len(token_counts))
            totals.update(train_samples=len(rows), train_tokens=len(ids))
        return {"totals": totals, "token_counts": token_counts.tolist()}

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
                f"{shard.name} has {'no ' if self.is_masked else ''}stored masks, unlike the shards before it. "
                "Give a folder or a glob with one kind."
            )
        with_pairs = self.settings.samples.objective == "mlm-nsp"
        if with_pairs and not survey.pairs:
            raise UserError(f"{shard.name} holds no sentence pairs. Set samples.objective=mlm.")
        columns = [INPUT_IDS, *PAIR_COLUMNS] if with_pairs else [INPUT_IDS]
        return rows.select(columns + MASK_COLUMNS if self.is_masked else columns)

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


def _write_once(file: Path, work: Callable[[], Counters]) -> Path:
    if not file.exists():
        write_json(file, work())
    return file


def _compare(letters: RowLetters, candidates: list[bytes], dev: DevTexts, file: Path) -> PartOverlap:
    return shard_split.compare(letters.of_rows(read_part(file)), candidates, dev)


def _in_part(split: HeldoutSplit, number: int) -> HeldoutSplit:
    """Returns the rows of one part, in order, by their numbers in it."""
    return HeldoutSplit(*(np.sort(places[places >> 32 == number]) & 0xFFFFFFFF for places in split))


def _verified(file: CorpusFile) -> Candidate:
    """Verifies a download now. The user's own file can change at any time, and is verified as it is read."""
    path = file.content.read()
    checksums = None if file.content.is_stored else block_checksums(path, file.digest)
    return Candidate(file.name, str(path), file.size, checksums=checksums)


def _groups(shards: list[ShardFile], settings: Settings) -> list[InputGroup]:
    train = _pooled([shard for shard in shards if not shard.is_heldout])
    heldout = _pooled([shard for shard in shards if shard.is_heldout])
    stride = None if heldout else round(1 / settings.corpus.heldout_fraction)
    room = -(-HELDOUT_ROWS // len(heldout or train))
    pools = [*((pool, stride) for pool in train), *((pool, 1) for pool in heldout)]
    return [InputGroup(number, *pool, room) for number, pool in enumerate(pools)]


def _pooled(shards: list[ShardFile]) -> list[list[ShardFile]]:
    """Groups neighbouring shards into pools of about `GROUP_BYTES`."""
    starts = itertools.accumulate((shard.size for shard in shards), initial=0)
    pools = itertools.groupby(zip(starts, shards, strict=False), lambda pair: pair[0] // GROUP_BYTES)
    return [[shard for _, shard in pool] for _, pool in pools]
