"""Stage 2: files become samples."""

from pathlib import Path

from bert_core.errors import UserError
from bert_core.events import warn
from bert_core.storage.manifest import Counters
from bert_pipeline.reports import markdown as report
from corpus import shard_import
from corpus.filters.drops import Drops
from corpus.filters.selection import OVERLAPPING, REASONS
from corpus.preprocess import PreprocessJob
from tasks.run import Run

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
    if run.specs.samples_from_before_upgrade(0):
        warn(
            "This run began before an upgrade, and keeps its samples so that its checkpoints still fit. "
            "Once it has finished, the same command makes them anew, and trains again if they differ."
        )
    if shard_import.are_shards(run.specs.corpus_files(), run.store):
        _import_shards(run)
        return
    warnings = [warnings_of(_make_samples(run, phase)) for phase in range(len(run.settings.phases))]
    for warning in warnings[0]:
        warn(warning)


def _make_samples(run: Run, phase: int) -> Counters:
    counters = _run_job(run, "corpus.preprocess:preprocess", phase)
    run.describe("preprocess", report.preprocess(counters, run.settings.phases[phase].samples.length), phase)
    return counters


def _import_shards(run: Run) -> None:
    settings = run.settings
    for phase in range(len(settings.phases)):
        counters = _run_job(run, "corpus.shard_import:import_shards", phase)
    if counters["longest"] > (limit := run.plan.start.longest_sequence(settings)):
        advice = "Choose another model" if run.plan.start.positions else "Raise samples.length"
        raise UserError(f"A row of the shards has {counters['longest']} tokens, and the model reads {limit}. {advice}.")
    if counters["pairs"] and settings.samples.objective == "mlm":
        warn("The shards' next-sentence labels are not used. To train on them, set samples.objective=mlm-nsp.")
    if (quoting := counters.get("dev_rows", 0)) > counters["rows"] / 10:
        warn(_much_quoted(f"{quoting:,} rows of the shards"))
    run.describe("preprocess", report.imported(counters))


def _run_job(run: Run, function: str, phase: int) -> Counters:
    spec, tokenizer, files = run.specs.preprocess(phase), run.plan.tokenizer, run.specs.corpus_files()

    def job(folder: Path) -> PreprocessJob:
        return PreprocessJob(
            store=run.store,
            folder=folder,
            settings=run.settings.phases[phase],
            files=list(map(run.handover.corpus_file, files)),
            tokenizer_key=tokenizer.manifest.key if tokenizer else None,
            evaluation_sentences=run.specs.evaluation_sentences(),
            least_heldout_limit=run.plan.least_heldout_limit,
            rotation=run.plan.rotation,
        )

    is_large = sum(file.size for file in files) >= RAY_FROM_BYTES or len(files) >= RAY_FROM_FILES
    counters = run.job_stage(spec, function, job, is_large=is_large, resume=True, phase=phase).counters
    run.remember("tokenizer", counters["tokenizer_key"])
    return counters


def _much_quoted(what: str) -> str:
    return (
        f"{what} share a passage with a dev set, and are left out. "
        "If that is boilerplate, remove it from the task, or set corpus.decontaminate=false."
    )


def warnings_of(counters: Counters) -> list[str]:
    warnings = (drops := Drops(**counters["drops"])).warnings()
    if (quoting := drops.counts.get(f"documents: {REASONS[OVERLAPPING]}", 0)) > counters["documents"] / 10:
        warnings.append(_much_quoted(f"{quoting:,} documents"))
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
