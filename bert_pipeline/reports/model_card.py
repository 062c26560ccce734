"""Renders a model card, and writes it without destroying one that the user edited or that another run wrote.

A card ends with a stamp: a comment that names its run and holds the digest of the text above it. A card with no stamp,
or with another digest, is the user's.
"""

import re
from pathlib import Path

import yaml

from bert_core.events import say
from bert_core.files import json_digest, write_text
from bert_core.hub import is_path
from bert_core.settings import LATER_PHASES, Settings
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.reports.templates import render

CARD = "model-card.md"
"""The name of a run's own card, in the run's folder."""
STAMP = "\n<!-- Written by bert-pipeline for {run}, digest {digest}. Once edited, this card is never overwritten. -->\n"
STAMP_PATTERN = re.compile(r"\n<!-- Written by bert-pipeline for (\S+), digest [^\n]*\n")
KNOWN_LICENCES = {"wikipedia:": "CC BY-SA 4.0", "python:": "the Python Software Foundation's licence"}
PUBLIC_SOURCES = (*KNOWN_LICENCES, "hf://")


def model_card(results: SavedResults, settings: Settings) -> str:
    """Renders the card. It is meant to be published, so it has no path and none of the corpus's text."""
    start, has_starting_model = settings.model.init_from, "starting model" in results.inputs
    pipeline_tag = "fill-mask" if results.pretraining else "text-classification"
    header = {"library_name": "transformers", "tags": ["bert-pipeline"], "pipeline_tag": pipeline_tag}
    if start and not is_path(start):
        header["base_model"] = start

    sections = ["samples", "train", *LATER_PHASES]
    if not start and not has_starting_model:
        sections.append("model")
    if not (settings.keeps_models_tokenizer or settings.tokenizer.source):
        sections.append("tokenizer")
    recipe = {name: values for name, values in settings.keyed().items() if name in sections}
    if settings.train.epochs or settings.train.tokens:
        del recipe["train"]["steps"]

    return render(
        "model_card.md.jinja",
        results,
        pipeline_tag=pipeline_tag,
        front_matter=yaml.safe_dump(header),
        recipe=yaml.safe_dump(recipe, default_flow_style=None, width=100),
        sources=[_name_and_licence(source) for source in settings.corpus.sources],
        recipe_name=Path(settings.recipe).name,
        is_continued=settings.nightly == "continue" and has_starting_model,
    )


def _name_and_licence(source: str) -> tuple[str, str | None]:
    licence = next((name for prefix, name in KNOWN_LICENCES.items() if source.startswith(prefix)), None)
    return source if source.startswith(PUBLIC_SOURCES) else Path(source).name, licence


def write_card(file: Path, text: str, run: str, *, replace_other_runs: bool = False) -> None:
    """Writes a stamped card. Set `replace_other_runs` for a folder whose model this run has replaced."""
    if file.exists():
        card = file.read_text(encoding="utf-8", errors="replace")
        stamp = STAMP_PATTERN.search(card)
        if not stamp or card != _stamped(without_stamp(card), stamp[1]):
            say(f"{file} may hold your edits, so it stays as it is. Delete it to get this run's card there.")
            return
        if stamp[1] != run and not replace_other_runs:
            say(f"{file} stays the card of {stamp[1]}, which has the same model. {run} has its own in its folder.")
            return
    write_text(file, _stamped(text, run))


def without_stamp(card: str) -> str:
    return STAMP_PATTERN.sub("", card)


def _stamped(text: str, run: str) -> str:
    return text + STAMP.format(run=run, digest=json_digest(text)[:16])
