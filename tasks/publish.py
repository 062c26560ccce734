"""The last step before the backup: the run's results, its HTML report and its model's card."""

from pathlib import Path

from bert_core.files import write_text
from bert_core.hub import MODEL_CARD
from bert_core.storage.record import HTML_REPORT, RESULTS, in_phase
from bert_pipeline.plan.training_plan import absolute
from bert_pipeline.reports import markdown as report
from bert_pipeline.reports.card_file import CARD, write_card
from bert_pipeline.reports.curves import read_scalars
from bert_pipeline.reports.facts import Results, installed_versions
from bert_pipeline.reports.pages import html_report, model_card
from corpus.labelled.task import task_file
from corpus.preprocess import TOKENIZER
from corpus.shards import HELDOUT
from tasks.artifacts import publish_markdown
from tasks.run import Run
from training.jobs import MODEL, TENSORBOARD


def publish_results(run: Run) -> None:
    if not (trained := run.outputs.get("train")):
        return
    if run.is_revisit and not run.settings.reaches("evaluate") and Results.find(run.folder):
        return  # what an earlier attempt wrote has the scores too
    results, model = _results(run), trained.folder / MODEL
    if results != Results.find(run.folder) or not (run.folder / HTML_REPORT).exists():
        scalars = read_scalars(trained.read(f"{TENSORBOARD}/"))
        write_text(run.folder / HTML_REPORT, html_report(results, scalars, str(model)))
        write_text(run.folder / RESULTS, results.model_dump_json(indent=2) + "\n")
    card = model_card(results, run.settings)
    # The card is in no manifest: it tells of what came after training, and must not change the model's digest.
    for file in (run.folder / CARD, model / MODEL_CARD):
        write_card(file, card, results.run)
    if not run.night and (copy := absolute(run.settings.train.output_dir)):
        copy_card(run, copy / MODEL)
    run.verdict = results.verdict
    publish_markdown("verdict", report.verdict(results.verdict, str(run.folder / HTML_REPORT)))


def copy_card(run: Run, folder: Path) -> None:
    """Puts the card into a folder to which the run's model has been copied. The results must have been published."""
    results = Results.find(run.folder)
    assert results
    write_card(folder / MODEL_CARD, model_card(results, run.settings), results.run, replace_other_runs=True)


def _results(run: Run) -> Results:
    results, earlier = Results.of(run.record, run.store), Results.find(run.folder)
    results.inputs |= {
        f"task {name}": run.outputs["download"].digest(task_file(name)) for name in run.plan.fetched_tasks
    }
    if samples := run.outputs.get(in_phase("preprocess", len(run.settings.phases) - 1)):
        results.inputs |= {"tokenizer": samples.digest(f"{TOKENIZER}/"), "held-out": samples.digest(f"{HELDOUT}/")}
    results.inputs |= {"starting model": run.plan.start.digest} if run.plan.start.digest else {}
    if scores := run.outputs.get("evaluate"):
        results.inputs |= {name: digest for name, digest in scores.manifest.inputs.items() if name != "model"}
    results.baselines, results.gate = run.baselines, run.attempt.told if run.attempt else None
    worked = {name: stage.seconds for name, stage in run.stages.items() if not stage.cached}
    results.seconds = (earlier.seconds if earlier else {}) | worked
    if speed := results.train.get("tokens_per_second"):  # earlier attempts' steps count too
        results.seconds["train"] = max(results.seconds.get("train", 0), round(results.train["tokens"] / speed, 2))
    results.versions = earlier.versions if earlier and not worked else installed_versions()
    return results
