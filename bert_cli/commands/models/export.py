"""`bert-pipeline export` writes a model into a folder of the user's, and shows an ONNX export beside its source."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.results.scores import METRIC_NAMES
from bert_core.workspace import Workspace
from bert_pipeline.serving.export import Format, export_model

if TYPE_CHECKING:
    from training.export.comparison import Comparison


def print_export(model: str, target: Path, format: Format, task: str | None, as_json: bool) -> None:
    with showing_progress(Workspace.current().log_file):
        comparison = export_model(model, target, format, task)
    if as_json:
        summary.print_json({"model": str(target), **(comparison.model_dump() if comparison else {})})
        return
    if comparison:
        _print_comparison(comparison, format)
    summary.print_rows([("Model", str(target))])


def _print_comparison(comparison: "Comparison", format: Format) -> None:
    metrics = [f"Dev {METRIC_NAMES[name]}" for name in comparison.source.scores]
    rows = [
        [name, decimal(each.size_bytes), f"{each.rows_per_second:,.1f}", *map("{:.3f}".format, each.scores.values())]
        for name, each in (("source", comparison.source), (format, comparison.export))
    ]
    summary.print_table(["", "Size", "Rows a second", *metrics], rows, "")
    where = f"rows of {comparison.task}" if comparison.task else "made-up rows. For a score, give --task"
    print(f"\nBoth give the same answer to {comparison.agreement:.1%} of {comparison.rows:,} {where}.")
