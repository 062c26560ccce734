"""Lists and loads the earlier runs in a workspace, without importing Prefect or torch."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from bert_core.files import is_locked
from bert_core.results.scores import ScoresByTask, parse_scores
from bert_core.results.training import AnyTrainingMetrics, PretrainMetrics, parse_training
from bert_core.settings import Settings
from bert_core.storage.record import (
    HTML_REPORT,
    RECORD,
    REPORT,
    RunRecord,
    RunStatus,
    checkpoints_in,
    newest_first,
    require_run,
)
from bert_core.storage.store import Output
from bert_core.workspace import Workspace
from bert_pipeline.nightly.model_line import ModelLine
from bert_pipeline.reports.saved_results import SavedResults
from bert_pipeline.runs.resolve_model import RunModels


@dataclass(frozen=True)
class StoredRun:
    """A run in a workspace. A path is None if that file is not on this machine."""

    name: str
    alias: str | None
    """The name that the user gave with `--name`."""
    status: RunStatus
    state: str
    """The text that the `runs` command shows. It is the status in words, or "running" or a nightly gate's outcome."""
    updated: datetime
    folder: Path
    report: Path | None
    report_html: Path | None
    steps: int | None
    """The number of steps that the model, or else the newest checkpoint, has been trained for."""
    training: AnyTrainingMetrics | None
    tasks: ScoresByTask
    _record: RunRecord = field(repr=False)

    @property
    def settings(self) -> Settings:
        """Validates the settings on demand, so that one invalid record does not keep the runs from being listed."""
        return Settings.model_validate(self._record.settings)

    @property
    def results(self) -> SavedResults | None:
        """Returns all that the run's reports show, with its baselines and verdict, or None if there are no reports."""
        return SavedResults.find(self.folder)

    @property
    def model(self) -> Path | None:
        """Returns the model's Hugging Face folder. With a store on S3, `fetch_model` brings it to this machine."""
        key = self._record.outputs.get("train")
        output = Output.find(Workspace(self.folder.parents[1]).store.folder("train", key)) if key else None
        return output.folder / "model" if output else None

    @property
    def heldout_loss(self) -> float | None:
        return self.training.heldout_loss if isinstance(self.training, PretrainMetrics) else None

    def fetch_model(self, task: str | None = None) -> Path:
        """Returns the folder of the model, or of the one fine-tuned on `task`, once it is here and verified."""
        return RunModels.of(self._record, Workspace(self.folder.parents[1])).fetch(task)


def list_runs(home: str | Path | None = None) -> list[StoredRun]:
    """Returns the runs in the workspace `home`, or in the default one, starting with the one last worked on."""
    workspace = _workspace(home)
    outcomes = _nightly_outcomes(workspace)
    return [_stored_run(folder, record, workspace, outcomes) for folder, record in newest_first(workspace.runs)]


def load_run(name: str, home: str | Path | None = None) -> StoredRun:
    """Returns the run that has this as its generated name or its `--name`. Raises UserError if there is none."""
    workspace = _workspace(home)
    record = require_run(workspace.runs, name)
    return _stored_run(workspace.runs / record.name, record, workspace, _nightly_outcomes(workspace))


def _workspace(home: str | Path | None) -> Workspace:
    return Workspace(Path(home).expanduser().resolve()) if home else Workspace.current()


def _nightly_outcomes(workspace: Workspace) -> dict[str, str]:
    """Returns "latest", "promoted" or "rejected" for each nightly run, by its name."""
    histories = [line.history for line in ModelLine.all_in(workspace)]
    nights = [each for history in histories for each in history.attempts if each.outcome != "rolled back"]
    outcomes: dict[str, str] = {night.run: night.outcome for night in nights}
    return outcomes | {history.latest.run: "latest" for history in histories if history.latest}


def _stored_run(folder: Path, record: RunRecord, workspace: Workspace, outcomes: dict[str, str]) -> StoredRun:
    store = workspace.store
    trained, scores = (store.counters(kind, record.outputs.get(kind)) for kind in ("train", "evaluate"))
    checkpoints = checkpoints_in(store.checkpoints(record.training)) if record.training else []
    return StoredRun(
        name=record.name,
        alias=record.alias,
        status=record.status,
        state="running" if is_locked(folder) else outcomes.get(record.name) or _state_of(record),
        updated=datetime.fromtimestamp((folder / RECORD).stat().st_mtime, UTC),
        folder=folder,
        report=folder / REPORT if (folder / REPORT).exists() else None,
        report_html=folder / HTML_REPORT if (folder / HTML_REPORT).exists() else None,
        steps=trained.get("steps") or next((int(each.name.removeprefix("step-")) for each in checkpoints), None),
        training=parse_training(trained) if trained else None,
        tasks=parse_scores(scores or trained.get("tasks", {})),
        _record=record,
    )


def _state_of(record: RunRecord) -> str:
    if record.status is RunStatus.STOPPED:
        return f"done until {record.settings['until']}"
    return "unfinished" if record.status is RunStatus.ABANDONED else record.status.value
