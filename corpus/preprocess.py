"""Turns corpus files into text, then token ids, then samples. Each step works in parts that finish alone."""

import shutil
from collections import Counter
from functools import partial
from itertools import accumulate, pairwise, starmap
from pathlib import Path

import numpy as np

from bert_core.cluster.jobs import Job
from bert_core.cluster.parallel import map_parts
from bert_core.errors import UserError
from bert_core.files import json_digest
from bert_core.results.data import TextCounts
from bert_core.settings import CorpusSettings, Settings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output, Store
from corpus import extract, readers
from corpus.filters.base import FilterInput
from corpus.filters.drops import Drops
from corpus.filters.selection import Split, TokenizedPart, filter_versions, select
from corpus.samples.sample_parts import HISTOGRAM_BARS, GroupCounts, Sampler, groups_of
from corpus.shards import HELDOUT, HELDOUT_DOCUMENTS, TRAIN
from corpus.sources.files import CorpusFile
from corpus.tokenizer import encode
from corpus.tokenizer.files import Vocabulary, load_vocabulary
from corpus.tokenizer.fit import TokenizerFit
from corpus.tokenizer.train_vocabulary import train_tokenizer

TOKENIZER, TOKEN_COUNTS = "tokenizer", "token-counts.npy"


class PreprocessJob(Job):
    """Writes samples into `folder`. What a broken attempt finished there is not done again."""

    store: Store
    folder: Path
    settings: Settings
    files: list[CorpusFile]
    tokenizer_key: str | None
    """With no key, a tokenizer is trained on the corpus."""
    evaluation_sentences: tuple[str, ...] = ()
    least_heldout_limit: int = 0
    """A nightly run passes the previous night's limit, so that what was held out stays so."""
    rotation: int = 0
    """A nightly run uses this to replay another share of the old documents each night."""

    def run(self) -> Counters:
        return preprocess(self)


def step_versions(settings: CorpusSettings) -> dict[str, int]:
    """Returns the versions of the steps inside preprocess, which are part of its key."""
    return {"text": readers.VERSION, "tokens": encode.VERSION, **filter_versions(settings)}


def corpus_digest(files: list[CorpusFile]) -> str:
    return json_digest([(file.digest, file.max_documents, file.options.model_dump()) for file in files])


def preprocess(job: PreprocessJob) -> Counters:
    store, settings = job.store, job.settings
    bundles = extract.bundles_of(store, job.files)
    texts = map_parts(partial(extract.extract, store), bundles, "Extracting", "parts")
    drops = Drops.total(Drops(**text.counters["drops"]) for text in texts)
    if not any(text.counters["documents"] for text in texts):
        raise UserError(
            f"The corpus is empty: no text in {', '.join(settings.corpus.sources)}{drops.aside()}. Check --corpus."
        )

    if job.tokenizer_key:
        tokenizer = store.get("tokenizer", job.tokenizer_key)
    else:
        # A vocabulary for a new model is the same for every task, so that stored runs still find theirs.
        dev_texts = job.evaluation_sentences if settings.tokenizer.relearn else ()
        tokenizer = train_tokenizer(store, settings.tokenizer, texts, corpus_digest(job.files), dev_texts)
    scratch = start_or_resume(job.folder, tokenizer)
    vocabulary = load_vocabulary(job.folder / TOKENIZER)
    parts, split = _selected_parts(job, tokenizer, texts, [bundle[0].file.weight for bundle in bundles], scratch, drops)
    sampler = Sampler(job.folder, scratch, settings, vocabulary, job.rotation)
    results = map_parts(sampler, groups_of(parts, settings), "Making samples", "parts", beside_driver=True)
    total = _add_up(results, vocabulary, drops)
    if not total.totals["train_samples"] or not total.totals["heldout_samples"]:
        raise UserError("The corpus is too small to make samples from. Add text, or set samples.objective=mlm.")
    np.save(job.folder / TOKEN_COUNTS, token_counts := np.array(total.token_counts, np.int64))
    shutil.rmtree(scratch)

    token_counts[[vocabulary.cls, vocabulary.sep]] = 0
    return TextCounts(
        **total.totals,
        length_histogram=total.lengths,
        drops=total.drops,
        formats=sum((Counter(text.counters["formats"]) for text in texts), Counter[str]()),
        tokens=sum(part.tokens.counters["tokens"] for part in parts),
        vocabulary_size=vocabulary.size,
        **TokenizerFit.of(token_counts, vocabulary)._asdict(),
        slow_because=next(filter(None, (part.tokens.counters["slow_because"] for part in parts)), None),
        heldout_limit=split.limit,
        heldout_has_near_copies=split.has_near_copies,
        tokenizer_key=tokenizer.manifest.key,
        uses=tokenizer.as_used,
    ).model_dump()


def start_or_resume(folder: Path, tokenizer: Output) -> Path:
    """Returns the scratch folder. A broken attempt is resumed unless its tokenizer has been trained anew since."""
    scratch = folder / f"scratch-{tokenizer.digest()[:16]}"
    if not scratch.exists():
        shutil.rmtree(folder, ignore_errors=True)
        for name in (TOKENIZER, TRAIN, HELDOUT, HELDOUT_DOCUMENTS):
            (folder / name).mkdir(parents=True)
        for file in tokenizer.read():
            shutil.copyfile(file, folder / TOKENIZER / file.name)
        scratch.mkdir()
    return scratch


def _selected_parts(
    job: PreprocessJob, tokenizer: Output, texts: list[Output], weights: list[float], scratch: Path, drops: Drops
) -> tuple[list[TokenizedPart], Split]:
    """Tokenizes the texts, and decides which documents are dropped and which are held out."""
    text_parts = [encode.TextPart(text, entry) for text in texts for entry in text.manifest.files]
    part_weights = [weight for text, weight in zip(texts, weights, strict=True) for _ in text.manifest.files]
    language = job.settings.corpus.sentence_language if job.settings.samples.objective == "mlm-nsp" else None
    encode_part = partial(encode.encode, job.store, tokenizer, language, has_queries=job.settings.trains_embedder)
    tokens = map_parts(encode_part, text_parts, "Tokenizing", "parts")

    token_files = [part.read_file(encode.TOKENS_FILE) for part in tokens]
    rows = list(starmap(range, pairwise(accumulate((part.counters["documents"] for part in tokens), initial=0))))
    corpus = FilterInput(
        job.store, job.settings.corpus, text_parts, token_files, rows, job.evaluation_sentences, scratch
    )
    selection, split = select(corpus, drops, job.least_heldout_limit)
    return [TokenizedPart(*fields, selection) for fields in zip(tokens, part_weights, rows, strict=True)], split


def _add_up(results: list[Path], vocabulary: Vocabulary, drops: Drops) -> GroupCounts:
    totals: Counter[str] = Counter()
    lengths, counts = np.zeros(HISTOGRAM_BARS, np.int64), np.zeros(vocabulary.size, np.int64)
    for file in results:
        group = GroupCounts.model_validate_json(file.read_bytes())
        totals.update(group.totals)
        lengths += group.lengths
        counts += group.token_counts
        drops = Drops.total([drops, group.drops])
    return GroupCounts(sizes={}, totals=totals, drops=drops, lengths=lengths.tolist(), token_counts=counts.tolist())
