"""Stage 2: files become samples."""

from pathlib import Path

from bert_core.events import warn
from bert_core.files import json_digest
from bert_core.manifest import Counters
from bert_core.settings import Settings
from bert_core.store import Spec
from corpus import encode, extract, overlap
from corpus import preprocess as work
from corpus.drops import Drops
from corpus.mrpc import MRPC
from corpus.mrpc_download import read_task
from tasks import report
from tasks.download import corpus_files
from tasks.run import Run

VERSION = 1
RAY_FROM_BYTES, RAY_FROM_FILES = 64 << 20, 3000
"""Below both, starting Ray takes longer than it saves."""
MAX_UNKNOWN_SHARE, MAX_PIECES_PER_WORD = 0.01, 2.2
"""A tokenizer that fits its text has next to no unknown tokens, and 1.1 to 1.6 pieces in a word."""
MAX_RANDOM_SHARE = 0.8


def preprocess(run: Run) -> None:
    """Text and token ids are cached by part, so a later phase only cuts its own samples from them."""
    warnings = [warnings_of(_make_samples(run, settings, phase)) for phase, settings in enumerate(run.settings.phases)]
    for warning in warnings[0]:
        warn(warning)


def _make_samples(run: Run, settings: Settings, phase: int) -> Counters:
    tokenizer, files = run.plan.tokenizer, corpus_files(run)
    sentences = _evaluation_sentences(run)
    keyed = {
        "versions": {"text": extract.VERSION, "tokens": encode.VERSION, "overlap": overlap.VERSION},
        "corpus": settings.corpus.keyed() | {"language": settings.corpus.sentence_language},
        "weights": json_digest([file.weight for file in files]),
        "samples": settings.samples.keyed(),
        "tokenizer": tokenizer.digest() if tokenizer else settings.tokenizer.keyed(),
    }
    if settings.samples.static_masks:
        keyed["masks"] = settings.train.model_dump(include={"mask_rate", "whole_word_masking", "max_predictions"})
    spec = Spec("preprocess", VERSION, keyed, {"corpus": work.corpus_digest(files), "dev": json_digest(sentences)})

    def build(folder: Path) -> Counters:
        job = work.PreprocessJob(
            store=run.store,
            folder=folder,
            settings=settings,
            files=files,
            tokenizer_key=tokenizer.manifest.key if tokenizer else None,
            evaluation_sentences=sentences,
        )
        is_large = sum(file.size for file in files) >= RAY_FROM_BYTES or len(files) >= RAY_FROM_FILES
        return run.work(work.preprocess, job, is_large=is_large)

    counters = run.cached_stage(spec, build, resume=True, phase=phase).counters
    run.remember("tokenizer", counters["tokenizer_key"])
    run.describe("preprocess", report.preprocess(counters, settings.samples.length), phase)
    return counters


def warnings_of(counters: Counters) -> list[str]:
    warnings = Drops(**counters["drops"]).warnings()
    if counters["slow_because"]:
        warnings.append(f"Tokenizing used the slower reference encoder: {counters['slow_because']}.")
    if counters["unknown_share"] > MAX_UNKNOWN_SHARE or counters["pieces_per_word"] > MAX_PIECES_PER_WORD:
        warnings.append(
            f"The tokenizer does not fit the corpus: {counters['unknown_share']:.1%} of the tokens are unknown, "
            f"and a word has {counters['pieces_per_word']:.1f} pieces. Choose another, or train a larger one."
        )
    if (share := counters.get("random_pairs", 0) / counters["train_samples"]) > MAX_RANDOM_SHARE:
        warnings.append(
            f"{share:.0%} of the pairs have a random second half, since few documents have a next sentence. "
            "Set samples.objective=mlm, or check corpus.text_documents."
        )
    return warnings


def _evaluation_sentences(run: Run) -> tuple[str, ...]:
    if run.plan.task != MRPC or not run.settings.corpus.decontaminate:
        return ()
    return tuple(sentence for example in read_task(run.outputs["download"]).dev for sentence in example[:2])
