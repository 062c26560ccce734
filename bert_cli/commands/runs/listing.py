"""`bert-pipeline runs` lists the runs in the workspace."""

from bert_cli.display import summary
from bert_core.results.scores import list_metrics
from bert_core.workspace import Workspace
from bert_pipeline import runs


def list_runs(as_json: bool) -> None:
    workspace = Workspace.current()
    found = runs.list_runs(workspace.home)
    if as_json:
        summary.print_json({"runs": list(map(_as_json, found))})
    else:
        header = ["Run", "Updated", "State", "Steps", "Held-out loss", "Scores"]
        summary.print_table(header, list(map(_as_row, found)), f"There are no runs in {workspace.home}.")


def _as_json(run: runs.StoredRun) -> dict[str, object]:
    return {
        "run": run.name,
        "name": run.alias,
        "updated": run.updated.isoformat(timespec="seconds"),
        "state": run.state,
        "steps": run.steps,
        "heldout_loss": run.heldout_loss,
        "tasks": {task: scores.metrics for task, scores in run.tasks.items()},
    }


def _as_row(run: runs.StoredRun) -> list[str]:
    return [
        f"{run.alias} ({run.name})" if run.alias else run.name,
        summary.local_time(run.updated.isoformat()),
        run.state,
        f"{run.steps:,}" if run.steps else "",
        f"{run.heldout_loss:.3f}" if run.heldout_loss else "",
        "; ".join(f"{task}: {list_metrics(scores.metrics)}" for task, scores in run.tasks.items()),
    ]
