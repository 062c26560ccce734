"""Stage 2: files become samples."""

from pathlib import Path, PurePosixPath

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.files import json_digest
from bert_core.manifest import Counters
from bert_core.settings import Settings
from bert_core.store import Spec
from corpus import encode, extract, overlap, shard_import
from corpus.drops import Drops
from corpus.mrpc import MRPC
from corpus.mrpc_download import read_task
from corpus.preprocess import PreprocessJob, corpus_digest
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
    if run.settings.train.mode == "finetune":
        assert run.plan.tokenizer
        run.outputs["tokenizer"] = run.plan.tokenizer
        run.remember("tokenizer", run.plan.tokenizer.manifest.key)
        return
    if shard_import.are_shards(corpus_files(run), run.store):
        _import_shards(run)
        return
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
    spec = Spec("preprocess", VERSION, keyed, {"corpus": corpus_digest(files), "dev": json_digest(sentences)})

    counters = _run_job(run, spec, "corpus.preprocess:preprocess", settings, phase, sentences)
    run.describe("preprocess", report.preprocess(counters, settings.samples.length), phase)
    return counters


def _import_shards(run: Run) -> None:
    settings, files = run.settings, corpus_files(run)
    shard_import.check_settings(settings, files[0].name)
    assert run.plan.tokenizer
    keyed = {
        "versions": {"import": shard_import.VERSION},
        "heldout_fraction": settings.corpus.heldout_fraction,
        "samples": settings.samples.model_dump(include={"objective", "bin_size", "seed"}),
        "tokenizer": run.plan.tokenizer.digest(),
    }
    # A file's name tells whether it is held out.
    inputs = {"shards": json_digest([(PurePosixPath(file.name).name, file.digest) for file in files])}
    for phase in range(len(settings.phases)):
        spec = Spec("preprocess", VERSION, keyed, inputs)
        counters = _run_job(run, spec, "corpus.shard_import:import_shards", settings, phase)
    if counters["longest"] > (limit := run.plan.start.longest_sequence(settings)):
        advice = "Choose another model" if run.plan.start.positions else "Raise samples.length"
        raise UserError(f"A row of the shards has {counters['longest']} tokens, and the model reads {limit}. {advice}.")
    if counters["pairs"] and settings.samples.objective == "mlm":
        warn("The shards' next-sentence labels are not used. To train on them, set samples.objective=mlm-nsp.")
    run.describe("preprocess", report.imported(counters))


def _run_job(
    run: Run, spec: Spec, function: str, settings: Settings, phase: int, sentences: tuple[str, ...] = ()
) -> Counters:
    tokenizer, files = run.plan.tokenizer, corpus_files(run)

    def job(folder: Path) -> PreprocessJob:
        return PreprocessJob(
            store=run.store,
            folder=folder,
            settings=settings,
            files=list(map(run.handover.corpus_file, files)),
            tokenizer_key=tokenizer.manifest.key if tokenizer else None,
            evaluation_sentences=sentences,
        )

    is_large = sum(file.size for file in files) >= RAY_FROM_BYTES or len(files) >= RAY_FROM_FILES
    counters = run.job_stage(spec, function, job, is_large=is_large, resume=True, phase=phase).counters
    run.remember("tokenizer", counters["tokenizer_key"])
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
