"""The preprocess stage: files become text, then token ids, then samples, in parts that finish alone."""

import shutil
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bert_core.errors import UserError
from bert_core.manifest import MANIFEST, Counters
from bert_core.parallel import map_parts
from bert_core.ray_handle import Job
from bert_core.settings import Settings
from bert_core.store import USES, Output, Store
from corpus.arrays import flatten
from corpus.encode import TOKENS_FILE, TextPart, encode
from corpus.extract import extract
from corpus.samples import make_samples
from corpus.shards import INPUT_IDS, NEXT_SENTENCE_LABEL, write_samples
from corpus.sources.files import CorpusFile
from corpus.sources.resolve import language_of
from corpus.tokenizer import Vocabulary, load_vocabulary
from corpus.tokenizer_training import train_tokenizer

TOKENIZER, TRAIN, HELDOUT, HELDOUT_DOCUMENTS = "tokenizer", "train", "heldout", "heldout-documents"
TOKEN_COUNTS = "token-counts.npy"
GROUP_TOKENS = 2_000_000
"""Small parts are pooled up to this size, so that a pair's random segment has many documents to come from."""


class PreprocessJob(Job):
    store: Path
    folder: Path
    settings: Settings
    files: list[CorpusFile]
    corpus_digest: str
    tokenizer: Path | None
    """Trained on the corpus if None."""


class Group(NamedTuple):
    number: int
    parts: list[Output]


def preprocess(job: PreprocessJob) -> Counters:
    store, settings = Store(job.store), job.settings
    texts = map_parts(partial(extract, store, settings.corpus.text_field), job.files, "Extracting", "files")
    _require_documents(texts, job)
    if job.tokenizer:
        tokenizer = Output.open(job.tokenizer)
    else:
        tokenizer = train_tokenizer(store, settings.tokenizer, texts, job.corpus_digest)

    text_parts = [TextPart(text, entry) for text in texts for entry in text.manifest.files]
    parts = map_parts(
        partial(encode, store, tokenizer, language_of(settings.corpus)), text_parts, "Tokenizing", "parts"
    )
    _require_documents(parts, job)

    tokenizer.read()
    shutil.copytree(tokenizer.folder, job.folder / TOKENIZER, ignore=shutil.ignore_patterns(MANIFEST))
    for name in (TRAIN, HELDOUT, HELDOUT_DOCUMENTS):
        (job.folder / name).mkdir()
    vocabulary = load_vocabulary(tokenizer.folder)
    sample = partial(_sample_group, job.folder, settings, vocabulary, _heldout_limit(parts, settings))
    totals: Counter[str] = Counter()
    token_counts = np.zeros(vocabulary.size, np.int64)
    for counts, group_token_counts in map_parts(sample, _groups(parts), "Making samples", "parts"):
        totals.update(counts)
        token_counts += group_token_counts
    np.save(job.folder / TOKEN_COUNTS, token_counts)
    if not totals["train_samples"] or not totals["heldout_samples"]:
        raise UserError("The corpus has too few sentences to make pairs. Add text, or set samples.objective=mlm.")

    return {
        "documents": _total(parts, "documents"),
        "tokens": _total(parts, "tokens"),
        **totals,
        "unknown_tokens": 0 if vocabulary.unknown is None else int(token_counts[vocabulary.unknown]),
        "dropped_documents": _drops([*texts, *parts]),
        "vocabulary_size": vocabulary.size,
        "tokenizer_key": tokenizer.manifest.key,
        USES: [f"tokenizer/{tokenizer.manifest.key}"],
    }


def _total(outputs: list[Output], counter: str) -> int:
    return sum(output.counters[counter] for output in outputs)


def _drops(outputs: list[Output]) -> dict[str, int]:
    return dict(sum((Counter(output.counters["drops"]) for output in outputs), Counter[str]()))


def _require_documents(outputs: list[Output], job: PreprocessJob) -> None:
    if not _total(outputs, "documents"):
        dropped = ", ".join(f"{reason}: {count:,}" for reason, count in _drops(outputs).items())
        raise UserError(
            f"The corpus is empty: no text in {', '.join(job.settings.corpus.sources)}"
            f"{f' (dropped, {dropped})' if dropped else ''}. Check --corpus."
        )


def _heldout_limit(parts: list[Output], settings: Settings) -> int:
    """Documents whose hash is at most this are held out: the share asked for, but never none and never all."""
    hashes = [value for part in parts for value in part.counters["hash_range"]]
    if min(hashes) == max(hashes):
        raise UserError(
            "The corpus has only one distinct document, and one must be held out. Add more; "
            "in plain text, a blank line starts a new document."
        )
    return int(min(max(int(settings.corpus.heldout_fraction * 2**64), min(hashes)), max(hashes) - 1))


def _groups(parts: list[Output]) -> list[Group]:
    groups: list[list[Output]] = [[]]
    tokens = 0
    for part in parts:
        if tokens >= GROUP_TOKENS:
            groups.append([])
            tokens = 0
        groups[-1].append(part)
        tokens += part.counters["tokens"]
    if len(groups) > 1 and tokens < GROUP_TOKENS // 4:
        leftover = groups.pop()
        groups[-1] += leftover
    return [Group(number, group) for number, group in enumerate(groups)]


def _sample_group(
    folder: Path, settings: Settings, vocabulary: Vocabulary, heldout_limit: int, group: Group
) -> tuple[dict[str, int], np.ndarray]:
    documents = pa.concat_tables(pq.read_table(part.read_file(TOKENS_FILE)) for part in group.parts)
    is_heldout = documents["split_hash"].to_numpy() <= np.uint64(heldout_limit)
    heldout_documents = documents.filter(is_heldout)
    seed = f"{settings.samples.seed}/{group.number}"
    train = make_samples(documents.filter(~is_heldout), settings.samples, vocabulary, seed)
    heldout = make_samples(heldout_documents, settings.samples.model_copy(update={"duplicates": 1}), vocabulary, seed)

    name = f"part-{group.number:05}.parquet"
    write_samples(train.table, folder / TRAIN / name)
    write_samples(heldout.table, folder / HELDOUT / name)
    pq.write_table(heldout_documents, folder / HELDOUT_DOCUMENTS / name, compression="zstd")

    ids, _ = flatten(train.table[INPUT_IDS])
    counts = {
        "heldout_documents": len(heldout_documents),
        "train_samples": len(train.table),
        "heldout_samples": len(heldout.table),
        "train_tokens": len(ids),
        "dropped_tokens": train.dropped_tokens + heldout.dropped_tokens,
    }
    if NEXT_SENTENCE_LABEL in train.table.column_names:
        counts["random_pairs"] = int(train.table[NEXT_SENTENCE_LABEL].to_numpy().sum())
    return counts, np.bincount(ids, minlength=vocabulary.size)
