"""`bert-pipeline runs`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bert_cli.display import summary
from bert_core.files import is_locked
from bert_core.scores.wording import figures_in_a_line
from bert_core.settings import STAGES
from bert_core.storage.record import RECORD, UNFINISHED, RunRecord, checkpoints_in, newest_first
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine


def list_runs(as_json: bool) -> None:
    workspace = Workspace.current()
    histories = [line.history for line in ModelLine.all_in(workspace)]
    outcomes = {
        each.run: each.outcome for history in histories for each in history.attempts if each.outcome != "rolled back"
    }
    verdicts = {**outcomes, **{history.latest.run: "latest" for history in histories if history.latest}}
    runs = [_describe(folder, record, workspace, verdicts) for folder, record in newest_first(workspace.runs)]
    if as_json:
        summary.print_json({"runs": runs})
        return
    rows = [
        [
            run["run"],
            summary.local_time(run["updated"]),
            run["state"],
            f"{run['steps']:,}" if run["steps"] else "",
            f"{run['heldout_loss']:.3f}" if run["heldout_loss"] else "",
            "; ".join(f"{task}: {figures_in_a_line(figures)}" for task, figures in run["tasks"].items()),
        ]
        for run in runs
    ]
    header = ["Run", "Updated", "State", "Steps", "Held-out loss", "Scores"]
    summary.print_table(header, rows, f"There are no runs in {workspace.home}.")


def _describe(folder: Path, record: RunRecord, workspace: Workspace, verdicts: dict[str, str]) -> dict[str, Any]:
    trained, scores = (workspace.store.counters(kind, record.outputs.get(kind)) for kind in ("train", "evaluate"))
    checkpoints = checkpoints_in(workspace.store.checkpoints(record.training)) if record.training else []
    return {
        "run": record.name,
        "updated": datetime.fromtimestamp((folder / RECORD).stat().st_mtime, UTC).isoformat(timespec="seconds"),
        "state": "running" if is_locked(folder) else verdicts.get(record.name) or _state(folder, record),
        "steps": trained.get("steps") or next((int(each.name.partition("-")[2]) for each in checkpoints), None),
        "heldout_loss": trained.get("heldout_loss"),
        "tasks": {
            task: {name: each[name] for name in each["floor"]}
            for task, each in (scores or trained.get("tasks", {})).items()
        },
    }


def _state(folder: Path, record: RunRecord) -> str:
    if not (folder / UNFINISHED).exists():  # a later run of the same request takes the marker away too
        return "finished" if "train" in record.outputs else "unfinished"
    marker = (folder / UNFINISHED).read_text()
    return f"done until {marker}" if marker in STAGES else marker or "unfinished"
