"""Describes each stage's result in Markdown, for its Prefect artifact and for the run's `report.md`."""

import math
from collections.abc import Callable
from pathlib import Path

from rich.filesize import decimal

from bert_core.backup.save import SavedBackup
from bert_core.results.data import BalanceCounts, DownloadCounts, ImportCounts, TextCounts
from bert_core.results.scores import TaskScores
from bert_core.results.training import AnyTrainingMetrics, FinetuneMetrics, LoaderTiming, PretrainMetrics
from bert_core.storage.record import HTML_REPORT
from bert_pipeline.reports.markdown_text import escape, table
from bert_pipeline.reports.ranking import ranking_sentence, ranking_table
from bert_pipeline.results import EvaluationResult, RunResult, SweepResult

EXCERPTS = "### Excerpts"
"""All that quotes the user's text stands below this heading, at a section's end. Artifacts leave it out."""


def check(rows: list[tuple[str, str]]) -> str:
    return _section("Check", table(["What", "Value"], rows))


def download(counts: DownloadCounts) -> str:
    files = [(file.name, decimal(file.size), file.digest[:12], file.max_documents or "all") for file in counts.files]
    tasks = [
        f"{escape(name)}: {train:,} training and {dev:,} dev rows." for name, (train, dev) in counts.task_rows.items()
    ]
    return _section("Download", table(["File", "Size", "Digest", "Documents"], files) if files else None, *tasks)


def preprocess(counts: TextCounts | ImportCounts, length: int) -> str:
    """Describes the samples, which have up to `length` tokens if they were made from text."""
    return _imported_shards(counts) if isinstance(counts, ImportCounts) else _tokenized_text(counts, length)


def _tokenized_text(counts: TextCounts, length: int) -> str:
    rows: list[tuple[str, object]] = [
        *((f"Files read as {name}", count) for name, count in counts.formats.items()),
        ("Tokens read", counts.tokens),
        ("Documents kept", counts.documents),
        ("Held-out documents", counts.heldout_documents),
        ("Training samples", counts.train_samples),
        ("Tokens in them", counts.train_tokens),
        ("Held-out samples", counts.heldout_samples),
        ("Vocabulary", counts.vocabulary_size),
        ("Unknown tokens", f"{counts.unknown_share:.2%}"),
        ("Pieces in a word", f"{counts.pieces_per_word:.2f}"),
    ]
    if counts.random_pairs is not None:
        rows.append(("Pairs with a random second half", f"{counts.random_pairs / counts.train_samples:.1%}"))
    drops, most = counts.drops, max(counts.length_histogram)
    lengths = [(label, count, "█" * round(20 * count / most)) for label, count in length_bars(counts, length)]
    parts = [
        table(["What", "Count"], rows),
        table(["Dropped", "Count"], drops.counts.items()) if drops.counts else "Nothing was dropped.",
        table(["Length", "Samples", ""], lengths),
    ]
    if excerpts := [(reason, " ▪ ".join(examples)) for reason, examples in drops.examples.items()]:
        parts += [EXCERPTS, table(["Dropped", "Examples"], excerpts)]
    return _section("Preprocess", *parts)


def length_bars(counts: TextCounts, length: int) -> list[tuple[str, int]]:
    """Returns the label and the height of each bar in the histogram of the samples' lengths."""
    bars = counts.length_histogram
    return [(f"up to {math.ceil(number * length / len(bars))}", count) for number, count in enumerate(bars, 1)]


def _imported_shards(counts: ImportCounts) -> str:
    heldout_from = f"{counts.heldout_files:,} test files" if counts.heldout_files else "the same files"
    unneeded = counts.rows - counts.train_samples - counts.heldout_samples - counts.heldout_copies - counts.dev_rows
    rows: list[tuple[str, object]] = [
        *((f"Shards read as {name}", count) for name, count in counts.formats.items()),
        ("Rows read", counts.rows),
        ("Training samples", counts.train_samples),
        ("Tokens in them", counts.train_tokens),
        (f"Held-out samples, from {heldout_from}", counts.heldout_samples),
        ("Rows left out as copies of held-out text", counts.heldout_copies),
        ("Rows left out for quoting a dev set", counts.dev_rows),
        ("Rows of test files that are not needed", unneeded),
        ("Longest row", counts.longest),
        ("Masks", "as stored" if counts.stored_masks else "drawn in training"),
    ]
    return _section("Preprocess", "The corpus is shards, so nothing was tokenized.", table(["What", "Count"], rows))


def balance(counts: BalanceCounts) -> str:
    bins, rows = len(counts.bin_rows) if counts.bin_rows else 1, []
    for number in range(bins):
        sizes = counts.shard_rows[number::bins]
        rows += [(number if bins > 1 else "all", sizes.count(size), size) for size in sorted(set(sizes), reverse=True)]
    totals = f"{counts.rows:,} samples with {counts.tokens:,} tokens, shuffled."
    return _section("Balance", totals, table(["Length bin", "Shards", "Rows in each"], rows))


def train(metrics: AnyTrainingMetrics, model: Path) -> str:
    return _finetuning(metrics, model) if isinstance(metrics, FinetuneMetrics) else _pretraining(metrics, model)


def _pretraining(metrics: PretrainMetrics, model: Path) -> str:
    passes = [phase.epochs for phase in metrics.phases] or [metrics.epochs]
    rows = [
        ("Model", model),
        ("Held-out loss", f"{metrics.heldout_loss:.3f}"),
        ("The same at the start", f"{metrics.curve[0].heldout_loss:.3f}"),
        (f"Loss of guessing by {metrics.guessing.name}", f"{metrics.guessing.loss:.3f}"),
        ("Steps", metrics.steps),
        ("Exported step", metrics.step_of_model),
        ("Resumed from step", metrics.resumed_from_step),
        ("Passes over the samples", ", then ".join(f"{each:.2f}" for each in passes)),
        ("Parameters", metrics.parameters),
        ("Trained on", metrics.trained_on),
    ]
    right = "Own passage ranked first" if metrics.is_of_embedder else "Masked words guessed right"
    optional: list[tuple[str, float | None, Callable[..., object]]] = [
        ("Perplexity", metrics.heldout_perplexity, "{:,.1f}".format),
        (right, metrics.heldout_accuracy, "{:.1%}".format),
        (f"The same by {metrics.guessing.name}", metrics.guessing.accuracy, "{:.1%}".format),
        ("Next sentences told right", metrics.next_sentence_accuracy, "{:.1%}".format),
        ("Real tokens a second", metrics.tokens_per_second, round),
        ("Sequences a second", metrics.sequences_per_second, "{:,.1f}".format),
        ("Time spent waiting for data", metrics.data_wait_share, "{:.1%}".format),
        ("Peak memory of a worker", metrics.peak_memory_bytes, decimal),
        ("Model FLOPs utilisation", metrics.flops_utilisation, "{:.0%}".format),
        ("Step of the best checkpoint", metrics.best_step, int),
    ]
    rows += [(label, show(value)) for label, value, show in optional if value]
    examples = [(f"{each.before} ___ {each.after}", each.word, ", ".join(each.guesses)) for each in metrics.filled_in]
    excerpts = [EXCERPTS, table(["Held-out text", "Hidden", "Guesses"], examples)] if examples else []
    return _section("Train", table(["What", "Value"], rows), metrics.export_note, *excerpts)


def _finetuning(metrics: FinetuneMetrics, model: Path) -> str:
    (scores,) = metrics.tasks.values()
    names = scores.metric_names
    rows = [
        (point.epoch, point.step, f"{point.train_loss:.3f}", *(f"{point.metrics[metric]:.3f}" for metric in names))
        for point in metrics.curve
    ]
    curve = table(["Epoch", "Step", "Training loss", *(f"Dev {name}" for name in names.values())], rows)
    where = f"Fine-tuned on {metrics.trained_on}: {escape(str(model))}"
    return _section("Train", where, curve, evaluate(EvaluationResult(tasks=metrics.tasks)))


def loader(timing: LoaderTiming) -> str:
    rows = [
        ("Batches", f"{timing.batches:,} of up to {timing.batch_size} samples"),
        ("Samples a second, in one process", round(timing.samples_per_second)),
        ("Real tokens a second", round(timing.tokens_per_second)),
        ("Padding", f"{timing.padding_share:.1%}"),
    ]
    return _section("Train", "Only the loader ran.", table(["What", "Value"], rows))


def evaluate(result: EvaluationResult) -> str:
    parts = [escape(result.verdict)]
    for task, scores in result.tasks.items():
        for split, ours in scores.splits.items():
            baselines = {f"baseline {name}": theirs[task].splits[split] for name, theirs in result.baselines.items()}
            parts += _score_tables(f"{task}, {split} set", ours, baselines)
        parts += map(escape, scores.caveats(task))
        if scores.compute_paths:
            parts.append(f"Fine-tuning ran in {scores.compute_paths}.")
        if folder := result.fine_tuned.get(task):
            parts.append(escape(f"The model of seed 0 is kept in {folder}"))
    return _section("Evaluate", *parts)


def _score_tables(title: str, scores: TaskScores, baselines: dict[str, TaskScores]) -> list[str]:
    names, means = scores.metric_names, {"this model": scores} | baselines
    single_scores = {each.name: each.metrics for each in scores.references}
    single_scores |= {f"seed {seed.seed}": seed.metrics for seed in scores.seeds}
    rows = [(label, *map(each.with_spread, names)) for label, each in means.items()]
    rows += [(label, *(f"{each[metric]:.3f}" for metric in names)) for label, each in single_scores.items()]

    gains = {each.name: each.gain for each in scores.references} | {name: each.gain for name, each in baselines.items()}
    verdicts = [(label, gain or "not tested") for label, gain in gains.items()]
    return [
        table([title, *names.values()], rows),
        table(["Against", f"This model's {scores.main_metric_name} is"], verdicts),
    ]


def backup(saved: SavedBackup) -> str:
    files, uploaded = saved.files, set(saved.uploaded)
    totals = f"{len(files)} files, {decimal(sum(files.values()))}, of which {len(uploaded)} were uploaded now"
    rows = [(path, decimal(size), "uploaded" if path in uploaded else "unchanged") for path, size in files.items()]
    return _section("Backup", f"{totals}, at {escape(saved.url)}", table(["File", "Size", "State"], rows))


def verdict(result: RunResult) -> str:
    """Names the backup's copy of the report too, since the reader may have no access to the worker's disk."""
    models = [
        f"The model that is fine-tuned on {task} is {result.name or result.run}/{task}, in {folder}"
        for task, folder in result.fine_tuned.items()
    ]
    sentences = [result.verdict or "", *models, f"The whole report is {result.report_html}"]
    if result.backup:
        sentences.append(f"The backup's copy of it is {result.backup}/{HTML_REPORT}")
    return _section("Verdict", *map(escape, sentences))


def sweep(result: SweepResult) -> str:
    return _section("Sweep", escape(ranking_sentence(result)), table(*ranking_table(result)))


def without_excerpts(markdown: str) -> str:
    return markdown.partition(f"\n\n{EXCERPTS}\n")[0]


def _section(title: str, *paragraphs: str | None) -> str:
    return "\n\n".join([f"## {title}", *filter(None, paragraphs)])
