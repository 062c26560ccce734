"""Renders model cards, and writes them without destroying one that the user edited or that another run wrote.

A card ends with a stamp: a comment that names its run and holds the digest of the text above it. A card with no stamp,
or with another digest, is the user's.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from bert_core.events import say
from bert_core.files import json_digest, write_text
from bert_core.hub import MODEL_CARD, ONNX_FILE, is_path
from bert_core.results.scores import ScoresByTask, list_metrics, parse_scores
from bert_core.scores.breakdown import Breakdown
from bert_core.settings import LATER_PHASES, Settings
from bert_core.storage.kept_models import kept_models
from bert_core.storage.store import Output
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.reports.templates import render
from bert_pipeline.reports.verdict import verdict_on

if TYPE_CHECKING:
    from training.export.comparison import Comparison

CARD = "model-card.md"
"""The name of a run's own card, in the run's folder."""
STAMP = "\n<!-- Written by bert-pipeline for {run}, digest {digest}. Once edited, this card is never overwritten. -->\n"
STAMP_PATTERN = re.compile(r"\n<!-- Written by bert-pipeline for (\S+), digest [^\n]*\n")
KNOWN_LICENCES = {"wikipedia:": "CC BY-SA 4.0", "python:": "the Python Software Foundation's licence"}
PUBLIC_SOURCES = (*KNOWN_LICENCES, "hf://")
EMBEDDING = "sentence-similarity"


def model_card(results: SavedResults, settings: Settings) -> str:
    """Renders the card. It is meant to be published, so it has no path and none of the corpus's text."""
    start, has_starting_model = settings.model.init_from, "starting model" in results.inputs
    pipeline_tag = pipeline_tag_of(results)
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
        results=results,
        pipeline_tag=pipeline_tag,
        front_matter=_front_matter(pipeline_tag, _start_on_hub(settings)),
        recipe=yaml.safe_dump(recipe, default_flow_style=None, width=100),
        sources=[_name_and_licence(source) for source in settings.corpus.sources],
        recipe_name=Path(settings.recipe).name,
        is_continued=settings.nightly == "continue" and has_starting_model,
    )


def pipeline_tag_of(results: SavedResults) -> str:
    """Returns the Hub's name for what the run's own model does."""
    if not results.pretraining:
        return "text-classification"
    return EMBEDDING if results.pretraining.is_of_embedder else "fill-mask"


def write_task_cards(scores: Output, baselines: dict[str, ScoresByTask], settings: Settings, run: str | None) -> None:
    """Puts a card beside each fine-tuned model. With no `run`, they were fine-tuned straight from `model.init_from`."""
    for task, folder in kept_models(scores).items():
        ours, theirs = (
            parse_scores(scores.counters)[task],
            {name: {task: each[task]} for name, each in baselines.items()},
        )
        pipeline_tag = "token-classification" if "entity_f1" in ours.metrics else "text-classification"
        card = render(
            "task_card.md.jinja",
            front_matter=_front_matter(pipeline_tag, _start_on_hub(settings)),
            pipeline_tag=pipeline_tag,
            task=task,
            scores=ours,
            baselines=theirs,
            verdict=verdict_on(None, {task: ours}, theirs),
            breakdown=Breakdown.find(scores, task),
            run=run,
            settings=settings,
        )
        write_card(folder / MODEL_CARD, card, run or "evaluate")


def _front_matter(pipeline_tag: str, base_model: str | None) -> str:
    library = "sentence-transformers" if pipeline_tag == EMBEDDING else "transformers"
    header = {"library_name": library, "tags": ["bert-pipeline"], "pipeline_tag": pipeline_tag}
    return yaml.safe_dump(header | ({"base_model": base_model} if base_model else {}))


def _start_on_hub(settings: Settings) -> str | None:
    """Returns the starting model's name if it came from the Hub, and is no folder or run of the user's."""
    from huggingface_hub import try_to_load_from_cache

    start = settings.model.init_from
    with suppress(ValueError):  # No repository can have this name.
        if start and not is_path(start) and isinstance(try_to_load_from_cache(start, "config.json"), str):
            return start
    return None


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


def with_export_note(card: str, format: str, comparison: "Comparison") -> str:
    """Returns the source's card for its ONNX export, with what the export measured."""
    scores = comparison.export.scores
    on_dev = (
        f" On the dev set it has {list_metrics(scores)}, against {list_metrics(comparison.source.scores)}."
        if scores
        else ""
    )
    card = re.sub(r"```python\n.*?```\n", "", without_stamp(card), flags=re.DOTALL)  # That code needs torch's weights.
    return (
        f"{card.rstrip()}\n\n## This export\n\nThe text above describes the model that this folder was exported from, "
        f"with `--format {format}`. Run it with `bert-pipeline predict`, or open `{ONNX_FILE}` in ONNX Runtime. "
        f"It gave the source's answer to {comparison.agreement:.1%} of {comparison.rows:,} rows.{on_dev}\n"
    )


def without_stamp(card: str) -> str:
    return STAMP_PATTERN.sub("", card)


def _stamped(text: str, run: str) -> str:
    return text + STAMP.format(run=run, digest=json_digest(text)[:16])
