"""Fills in the Jinja templates in this folder, of the HTML report and of the model cards."""

import math
from pathlib import Path

import jinja2

from bert_core.results.scores import list_metrics
from bert_core.results.training import PretrainMetrics
from bert_pipeline.reports.markdown_text import escape
from bert_pipeline.reports.verdict import public_name


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": escape, "count": "{:,.0f}".format}
    environment.globals |= {"public_name": public_name, "list_metrics": list_metrics, "heldout_table": _heldout_table}
    return environment.get_template(template).render(**values)


def _heldout_table(metrics: PretrainMetrics) -> dict[str, list[str]]:
    """Returns three cells for each measure: the model's, its start's, and that of guessing."""
    start = metrics.at_start
    losses = [metrics.heldout_loss, start.heldout_loss if start else None, metrics.guessing.loss]
    words = [metrics.heldout_accuracy, start.heldout_accuracy if start else None, metrics.guessing.accuracy]
    pairs = [metrics.next_sentence_accuracy, start.next_sentence_accuracy if start else None, None]
    rows = {
        "Masked-LM loss": (".3f", losses),
        "Perplexity": (",.1f", [loss and math.exp(loss) for loss in losses]),
        "Masked words right": (".1%", words),
        "Next sentences right": (".1%", pairs),
    }
    if metrics.is_of_embedder:
        rows = {"Contrastive loss": (".3f", losses), "Own passage ranked first": (".1%", words)}
    return {
        name: ["" if value is None else format(value, style) for value in values]
        for name, (style, values) in rows.items()
        if values[0] is not None
    }
