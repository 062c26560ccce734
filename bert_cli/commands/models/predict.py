"""`bert-pipeline predict` labels a file, and writes its rows to another or to standard output."""

import os
from pathlib import Path

from bert_cli.display.terminal import showing_progress
from bert_core.events import say
from bert_core.workspace import Workspace
from bert_pipeline.predictions import predict
from bert_pipeline.predictions.output_files import write_json_lines


def write_predictions(
    model: str, file: Path, output: Path | None, text_columns: list[str], encoding: str | None
) -> None:
    """Standard output is copied first, since the progress display sends whatever libraries print to the log."""
    # Rows that scroll by on the terminal are progress enough, and a bar would be drawn over them.
    progress = showing_progress(Workspace.current().log_file, has_bars=bool(output) or not os.isatty(1))
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as stdout, progress:
        predictions = predict(model, file, output, text_columns=text_columns, encoding=encoding)
        if output:
            say(f"Wrote {len(predictions):,} rows to {output}")
        else:
            write_json_lines(predictions, stdout)
