"""Writes the files that describe a trained model: `results.json`, the HTML report and the model card."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from bert_core.files import write_text
from bert_core.hub import MODEL_CARD
from bert_core.results.data import DownloadCounts
from bert_core.results.scores import ScoresByTask
from bert_core.scores.breakdown import Breakdown
from bert_core.settings import Settings
from bert_core.storage.kept_models import kept_models
from bert_core.storage.record import HTML_REPORT, RESULTS, RunRecord
from bert_core.storage.store import Output, Store
from bert_pipeline.reports.curves import read_scalars
from bert_pipeline.reports.html_report import html_report
from bert_pipeline.reports.model_card import CARD, model_card, without_stamp, write_card, write_task_cards
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.results import StageSummary
from corpus.labelled.task import task_file
from corpus.preprocess import TOKENIZER
from corpus.shards import HELDOUT
from training.jobs import MODEL, TENSORBOARD

LIBRARIES = ("bert-pipeline", "torch", "transformers", "tokenizers", "ray", "prefect")


def write_reports(
    folder: Path,
    record: RunRecord,
    settings: Settings,
    store: Store,
    *,
    download: Output,
    samples: Output | None,
    trained: Output,
    scores: Output | None,
    start_digest: str | None,
    baselines: dict[str, ScoresByTask],
    gate: str | None,
    stages: Mapping[str, StageSummary],
) -> SavedResults:
    """Writes into the run's `folder`, and puts a card beside each model. `samples` are the last phase's."""
    results, earlier = SavedResults.of(record, store), SavedResults.find(folder)
    results.inputs |= _input_digests(download, samples, scores, start_digest)
    results.baselines, results.gate = baselines, gate
    breakdowns = {task: Breakdown.find(scores or trained, task) for task in results.tasks}
    results.breakdowns = {task: breakdown for task, breakdown in breakdowns.items() if breakdown}
    fine_tuned = kept_models(scores) if scores else {}

    worked = {name: stage.seconds for name, stage in stages.items() if not stage.cached and not stage.skipped}
    results.seconds = (earlier.seconds if earlier else {}) | worked
    if results.train and (speed := results.train.tokens_per_second):  # The steps of earlier attempts count too.
        results.seconds["train"] = max(results.seconds.get("train", 0), round(results.train.tokens / speed, 2))
    results.versions = earlier.versions if earlier and not worked else _installed_versions()

    if results != earlier or not (folder / HTML_REPORT).exists():
        scalars = read_scalars(trained.read(f"{TENSORBOARD}/"))
        write_text(folder / HTML_REPORT, html_report(results, scalars, trained.folder / MODEL, fine_tuned))
        write_text(folder / RESULTS, results.model_dump_json(indent=2) + "\n")
    card = model_card(results, settings)
    # The card is in no manifest: it describes what came after training, and must not change the model's digest.
    for file in (folder / CARD, trained.folder / MODEL / MODEL_CARD):
        write_card(file, card, results.run)
    if scores:
        write_task_cards(scores, baselines, settings, results.run)
    return results


def copy_card(run_folder: Path, model_folder: Path) -> None:
    """Copies a run's card to a copy of its model. The copy gets a fresh stamp, so that a later run may replace it."""
    if not (run_folder / CARD).exists():  # A run of an earlier release has none.
        return
    card = (run_folder / CARD).read_text(encoding="utf-8", errors="replace")
    write_card(model_folder / MODEL_CARD, without_stamp(card), run_folder.name, replace_other_runs=True)


def _input_digests(
    download: Output, samples: Output | None, scores: Output | None, start_digest: str | None
) -> dict[str, str]:
    tasks = DownloadCounts.model_validate(download.counters).task_rows
    digests = {f"task {name}": download.digest(task_file(name)) for name in tasks}
    if samples:
        digests |= {"tokenizer": samples.digest(f"{TOKENIZER}/"), "held-out": samples.digest(f"{HELDOUT}/")}
    if start_digest:
        digests["starting model"] = start_digest
    if scores:
        digests |= {name: digest for name, digest in scores.manifest.inputs.items() if name != "model"}
    return digests


def _installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
