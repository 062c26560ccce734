"""The HTML report and the model card, from the templates beside this file."""

import math
from pathlib import Path
from typing import Any

import jinja2
import yaml

from bert_core.scores import wording as scores
from bert_core.settings import LATER_PHASES, Settings
from bert_pipeline.reports import training_notes
from bert_pipeline.reports.curves import Points, loss_picture, picture
from bert_pipeline.reports.facts import Results, is_on_hub, model_name
from bert_pipeline.reports.markdown import escape, length_bars
from corpus.filters.drops import Drops

KNOWN_LICENCES = {"wikipedia:": "CC BY-SA 4.0", "python:": "the Python Software Foundation's licence"}
PUBLIC_SOURCES = (*KNOWN_LICENCES, "hf://")
CARD_SECTIONS = ("samples", "train", *LATER_PHASES)


def html_report(results: Results, scalars: dict[str, Points], model: str) -> str:
    train = results.train
    pictures = {"Loss": loss_picture(train["curve"], train.get("unigram_loss"), scalars.get("train/loss"))}
    for title, tag in (("Learning rate", "train/learning_rate"), ("Real tokens a second", "train/tokens_per_second")):
        pictures |= {title: picture(title, {title: scalars[tag]})} if scalars.get(tag) else {}
    drops = Drops(**results.data.get("drops", {}))
    return _render(
        "report.html.jinja",
        results,
        pictures=pictures,
        model=model,
        drops=drops,
        funnel=_funnel(results, drops),
        lengths=length_bars(results.data, results.settings["samples.length"])
        if "length_histogram" in results.data
        else [],
    )


def model_card(results: Results, settings: Settings) -> str:
    """It is meant to be published, so it has no path and none of the corpus's text."""
    start = settings.model.init_from
    header: dict[str, Any] = {"library_name": "transformers", "tags": ["bert-pipeline"]}
    header["pipeline_tag"] = "fill-mask" if results.is_pretrained else "text-classification"
    header |= {"base_model": start} if start and is_on_hub(start) else {}
    is_new = "starting model" not in results.inputs and not start
    sections = [*CARD_SECTIONS, *["model"] * is_new, *["tokenizer"] * (not start and not settings.tokenizer.source)]
    recipe = {name: values for name, values in settings.keyed().items() if name in sections}
    if settings.train.epochs or settings.train.tokens:
        del recipe["train"]["steps"]
    sources = [
        (
            source if source.startswith(PUBLIC_SOURCES) else Path(source).name,
            next((name for kind, name in KNOWN_LICENCES.items() if source.startswith(kind)), None),
        )
        for source in settings.corpus.sources
    ]
    return _render(
        "model_card.md.jinja",
        results,
        header=header,
        front_matter=yaml.safe_dump(header),
        recipe=yaml.safe_dump(recipe, default_flow_style=None, width=100),
        sources=sources,
        recipe_name=Path(settings.recipe).name,
        is_continued=settings.nightly == "continue" and "starting model" in results.inputs,
    )


def _render(template: str, results: Results, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": escape, "model": model_name, "count": "{:,.0f}".format}
    language = _language_scores(results) if results.is_pretrained else {}
    return environment.get_template(template).render(
        results=results, scores=scores, notes=training_notes, language=language, **values
    )


def _language_scores(results: Results) -> dict[str, list[str]]:
    """Each measure of this model, of its start, and of guessing by word frequency."""
    train, start = results.train, results.start
    losses = [train["heldout_loss"], start.get("heldout_loss"), train["unigram_loss"]]
    pairs = "next_sentence_accuracy"
    rows = {
        "Masked-LM loss": (".3f", losses),
        "Perplexity": (",.1f", [loss and math.exp(loss) for loss in losses]),
        "Masked words right": (
            ".1%",
            [train.get("heldout_accuracy"), start.get("heldout_accuracy"), train.get("unigram_accuracy")],
        ),
        "Next sentences right": (".1%", [train.get(pairs), start.get(pairs), None]),
    }
    return {
        name: ["" if value is None else format(value, style) for value in values]
        for name, (style, values) in rows.items()
        if values[0] is not None
    }


def _funnel(results: Results, drops: Drops) -> list[tuple[str, int]]:
    if not (data := results.data):
        return []
    if "documents" not in data:
        return [
            ("Rows read", data["rows"]),
            ("Trained on", data["train_samples"]),
            ("Held out", data["heldout_samples"]),
        ]
    dropped = sum(count for reason, count in drops.counts.items() if reason.startswith("documents"))
    kept, heldout = data["documents"], data["heldout_documents"]
    return [("Documents read", kept + dropped), ("Kept", kept), ("Trained on", kept - heldout), ("Held out", heldout)]
