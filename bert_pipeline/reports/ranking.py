"""Lays out a sweep's ranking as plain text, for the terminal, the log and the artifact alike."""

from bert_pipeline.results import SweepResult, SweepRow


def ranking_sentence(sweep: SweepResult) -> str:
    if sweep.ranked_by:
        return f"The runs are ranked by {sweep.ranked_by}, with the best first."
    if not any(row.result for row in sweep.rows):
        return "Every run of the sweep failed."
    return "The runs are not ranked, since they have no task's score or held-out loss that was taken on the same data."


def ranking_table(sweep: SweepResult) -> tuple[list[str], list[list[str]]]:
    """Returns the header and the rows. A column is left out if it would be empty."""
    cells = [_cells(row, rank if sweep.ranked_by else None) for rank, row in enumerate(sweep.rows, 1)]
    header = list(dict.fromkeys(column for row in cells for column in row))
    return header, [[row.get(column, "") for column in header] for row in cells]


def _cells(row: SweepRow, rank: int | None) -> dict[str, str]:
    settings = {name: str(value) for name, value in row.settings.items()}
    if not (result := row.result):
        return settings | {"Error": " ".join(str(row.error).split())}
    cells = {"Rank": str(rank), **settings} if rank else settings
    for task, scores in result.tasks.items():
        cells[f"{task} {scores.main_metric_name}"] = scores.with_spread(scores.main_metric)
    if result.heldout_loss is not None:
        cells["Held-out loss"] = f"{result.heldout_loss:.3f}"
    return cells | {"Run": result.name or result.run}
