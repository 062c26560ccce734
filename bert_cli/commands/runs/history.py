"""`bert-pipeline history` shows a line of nightly models, and `rollback` makes an earlier one the latest."""

from pydantic import TypeAdapter, ValidationError

from bert_cli.display import summary
from bert_cli.display.terminal import showing_progress
from bert_core.errors import UserError
from bert_core.results.scores import METRIC_NAMES
from bert_core.settings.options import resolve_settings
from bert_core.settings.value_types import Name
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import LINK, Attempt, History, ModelLine


def show_history(name: str | None, backup: str | None, as_json: bool) -> None:
    line = _line(name, backup)
    history = line.history
    if as_json:
        attempts = history.model_dump(mode="json")["attempts"]
        latest, best = history.latest, {measure: each.run for measure, each in history.best.items()}
        summary.print_json({"name": line.name, "latest": latest and latest.run, "best": best, "attempts": attempts})
        return
    rows = [
        [
            summary.local_time(each.time.isoformat()),
            each.run,
            each.outcome.replace("rolled back", "rolled back to") + _roles(each, history),
            f"{each.heldout_loss:.3f}" if each.heldout_loss else "",
            ", ".join(f"{task} {_metric(each, task)} {score:.3f}" for task, score in each.scores.items()),
            "; ".join(each.reasons or each.notes),
        ]
        for each in history.attempts
    ]
    summary.print_table(["Time", "Run", "Outcome", "Held-out loss", "Score", ""], rows, "")


def roll_back(name: str | None, run: str | None, backup: str | None, as_json: bool) -> None:
    line = _line(name, backup)
    with line.workspace.in_use(), showing_progress(line.workspace.log_file):
        latest = line.roll_back(run)
    if as_json:
        summary.print_json({"name": line.name, "latest": latest.run, "model": str(line.folder / LINK)})
    else:
        summary.print_rows([("Latest", latest.run), ("Model", str(line.folder / LINK))])


def _roles(attempt: Attempt, history: History) -> str:
    roles = ["latest"] if attempt is history.latest else []
    if measures := [measure for measure, each in history.best.items() if each is attempt]:
        roles.append(f"best by {', '.join(measures)}")
    return f" ({'; '.join(roles)})" if roles else ""


def _metric(attempt: Attempt, task: str) -> str:
    metric = attempt.metrics.get(task, "mean of metrics")
    return METRIC_NAMES.get(metric, metric)


def _line(name: str | None, backup: str | None) -> ModelLine:
    """Returns the line of that name, or else the only one in the workspace."""
    resolve_settings(backup=backup)  # This refuses credentials in the URL.
    workspace = Workspace.current()
    known = [line.name for line in ModelLine.all_in(workspace)]
    advice = f"Name one of {', '.join(known)}" if known else "For one in a backup, give its name and --backup URL"
    if not (name or known):
        raise UserError(f"No nightly run has finished in {workspace.home}. {advice}.")
    if not name and len(known) == 1:
        name = known[0]
    try:
        line = ModelLine(workspace, TypeAdapter(Name).validate_python(name), backup)
    except ValidationError:
        raise UserError(f"Which line of nightly models is meant, in {workspace.home}? {advice}.") from None
    if backup:
        theirs = line.in_backup()  # If the backup has no history, its URL is likely mistyped.
        line.history = line.history.joined_with(theirs) if theirs.attempts else theirs
    if not line.history.attempts:
        raise UserError(f"No nightly run of {line.name} has finished, in {backup or workspace.home}. {advice}.")
    return line
