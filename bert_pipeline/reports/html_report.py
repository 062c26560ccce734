"""A run's HTML report, which is one file that fetches nothing."""

from pathlib import Path

from bert_core.results.data import ImportCounts, TextCounts
from bert_pipeline.reports.curves import Points, loss_picture, picture
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.reports.stage_reports import length_bars
from bert_pipeline.reports.templates import render


def html_report(results: SavedResults, scalars: dict[str, Points], model: Path) -> str:
    """Renders the report. `scalars` are training's curves, by their TensorBoard tags."""
    assert results.train
    unigram_loss = results.pretraining.unigram_loss if results.pretraining else None
    curve = [point.model_dump() for point in results.train.curve]
    pictures = {"Loss": loss_picture(curve, unigram_loss, scalars.get("train/loss"))}
    for title, tag in (("Learning rate", "train/learning_rate"), ("Real tokens a second", "train/tokens_per_second")):
        if scalars.get(tag):
            pictures[title] = picture(title, {title: scalars[tag]})
    text = results.data if isinstance(results.data, TextCounts) else None
    return render(
        "report.html.jinja",
        results,
        pictures=pictures,
        model=str(model),
        funnel=_funnel(results.data) if results.data else [],
        drops=text.drops if text else None,
        lengths=length_bars(text, results.settings["samples.length"]) if text else [],
    )


def _funnel(data: TextCounts | ImportCounts) -> list[tuple[str, int]]:
    """Returns how many documents or rows were read, and where they went."""
    if isinstance(data, ImportCounts):
        return [("Rows read", data.rows), ("Trained on", data.train_samples), ("Held out", data.heldout_samples)]
    dropped = sum(count for reason, count in data.drops.counts.items() if reason.startswith("documents"))
    kept, heldout = data.documents, data.heldout_documents
    return [("Documents read", kept + dropped), ("Kept", kept), ("Trained on", kept - heldout), ("Held out", heldout)]
