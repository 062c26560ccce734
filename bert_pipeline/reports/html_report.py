"""A run's HTML report, which is one file that fetches nothing."""

from collections import Counter
from pathlib import Path

from bert_core.results.data import ImportCounts, TextCounts
from bert_core.scores.breakdown import Breakdown
from bert_pipeline.reports.curves import Points, loss_picture, picture
from bert_pipeline.reports.model_card import pipeline_tag_of
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.reports.stage_reports import length_bars
from bert_pipeline.reports.templates import render

MOST_CLASSES_IN_MATRIX = 30
OTHERS, NONE = "(the others)", "(none)"


def html_report(results: SavedResults, scalars: dict[str, Points], model: Path, fine_tuned: dict[str, Path]) -> str:
    """Renders the report. `scalars` are training's curves, by their TensorBoard tags."""
    assert results.train
    guessing = results.pretraining.guessing if results.pretraining else None
    curve = [point.model_dump() for point in results.train.curve]
    pictures = {"Loss": loss_picture(curve, guessing, scalars.get("train/loss"))}
    for title, tag in (("Learning rate", "train/learning_rate"), ("Real tokens a second", "train/tokens_per_second")):
        if scalars.get(tag):
            pictures[title] = picture(title, {title: scalars[tag]})
    text = results.data if isinstance(results.data, TextCounts) else None
    return render(
        "report.html.jinja",
        results=results,
        pictures=pictures,
        model=str(model),
        pipeline_tag=pipeline_tag_of(results),
        fine_tuned=fine_tuned,
        matrices={task: _confusion_matrix(breakdown) for task, breakdown in results.breakdowns.items()},
        funnel=_funnel(results.data) if results.data else [],
        drops=text.drops if text else None,
        lengths=length_bars(text, results.settings["samples.length"]) if text else [],
    )


def _confusion_matrix(breakdown: Breakdown) -> list[tuple[str, list[int]]]:
    """Returns each label with how often it got each answer, in the same order. The smallest classes share one row."""
    names = [each.name for each in breakdown.classes[:MOST_CLASSES_IN_MATRIX]]
    places: dict[str | None, int] = {None: len(names) + 1, **{name: place for place, name in enumerate(names)}}
    counts: Counter[tuple[int, int]] = Counter()
    for each in breakdown.confusions:
        counts[places.get(each.label, len(names)), places.get(each.answer, len(names))] += each.count
    used = sorted({place for cell in counts for place in cell})
    return [([*names, OTHERS, NONE][row], [counts[row, column] for column in used]) for row in used]


def _funnel(data: TextCounts | ImportCounts) -> list[tuple[str, int]]:
    """Returns how many documents or rows were read, and where they went."""
    if isinstance(data, ImportCounts):
        return [("Rows read", data.rows), ("Trained on", data.train_samples), ("Held out", data.heldout_samples)]
    dropped = sum(count for reason, count in data.drops.counts.items() if reason.startswith("documents"))
    kept, heldout = data.documents, data.heldout_documents
    return [("Documents read", kept + dropped), ("Kept", kept), ("Trained on", kept - heldout), ("Held out", heldout)]
