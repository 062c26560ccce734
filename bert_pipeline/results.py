"""What the flows return: the results of a run, of an evaluation and of a sweep."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from bert_core.results.scores import ScoresByTask
from bert_core.results.training import AnyTrainingMetrics, FinetuneMetrics, LoaderTiming, PretrainMetrics
from bert_pipeline.reports.verdict import verdict_on

LOSS_INPUTS = ("held-out", "tokenizer")
"""Two runs' held-out losses compare only if these inputs are the same."""


class PrintableResult(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        """Returns the document that `--json` prints."""
        return self.model_dump(mode="json")


class StageSummary(PrintableResult):
    cached: bool = False
    seconds: float = 0.0
    path: str | None = None
    """The folder or URL of the stage's output."""
    skipped: bool = False


class NightSummary(PrintableResult):
    name: str
    """The name of the line of nightly models, which is `promotion.name` or else the recipe's name."""
    outcome: Literal["promoted", "rejected", "rolled back", "unchanged"]
    reasons: list[str] = []
    """Why the model was rejected."""
    notes: list[str] = []
    """What the gate could not judge."""
    latest_run: str | None
    latest: Path | None
    """The link to the line's latest model."""

    def __str__(self) -> str:
        details = "; ".join(self.reasons or self.notes)
        return f"{self.outcome}: {details}" if details else self.outcome


class EvaluationResult(PrintableResult):
    tasks: ScoresByTask
    baselines: dict[str, ScoresByTask] = {}
    fine_tuned: dict[str, Path] = {}
    """The folder of the model that was fine-tuned on each task, if it was kept."""

    @property
    def verdict(self) -> str:
        return verdict_on(None, self.tasks, self.baselines)

    def as_json(self) -> dict[str, Any]:
        return {"verdict": self.verdict} | super().as_json()


class RunResult(PrintableResult):
    """What one run of the pipeline made. A field is None if the run did not reach the stage that gives it."""

    run: str
    """The name that the pipeline gave the run. A `StoredRun` has it as its `name`."""
    name: str | None = None
    """The name that the user gave with `--name`. A `StoredRun` has it as its `alias`."""
    verdict: str | None = None
    model: Path | None = None
    emitted: str | None = None
    """The folder or URL of the shards that were written in another format."""
    report: Path | None = None
    report_html: Path | None = None
    card: Path | None = None
    log: Path
    stages: dict[str, StageSummary]
    training: AnyTrainingMetrics | None = None
    evaluation: EvaluationResult | None = None
    loader: LoaderTiming | None = None
    nightly: NightSummary | None = None
    inputs: dict[str, str] = {}
    """The digests of the data and models that the run read, by name."""

    @property
    def tasks(self) -> ScoresByTask:
        """Returns the scores by task, whether they come from evaluation or from training in fine-tuning mode."""
        if isinstance(self.training, FinetuneMetrics):
            return self.training.tasks
        return self.evaluation.tasks if self.evaluation else {}

    @property
    def fine_tuned(self) -> dict[str, Path]:
        """Returns the folder of the model that was fine-tuned on each task, if it was kept."""
        return self.evaluation.fine_tuned if self.evaluation else {}

    @property
    def heldout_loss(self) -> float | None:
        return self.training.heldout_loss if isinstance(self.training, PretrainMetrics) else None

    @property
    def backup(self) -> str | None:
        """Returns the folder or URL of the run's backup."""
        return self.stages["backup"].path

    def as_json(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude={"inputs"})
        metrics: dict[str, Any] = {"tasks": {}} | (fields.pop("training") or {}) | (fields.pop("evaluation") or {})
        if loader := fields.pop("loader"):
            metrics["loader"] = loader
        given = {name: value for name, value in fields.items() if value or name not in ("name", "nightly")}
        return {"status": "completed", **given, "metrics": metrics}


class SweepRow(PrintableResult):
    """One combination of a sweep. It has either a result or an error."""

    settings: dict[str, Any]
    """The values of the swept settings, by names such as `train.learning_rate`."""
    result: RunResult | None = None
    error: str | None = None

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"result": self.result and self.result.as_json()}


class SweepResult(PrintableResult):
    rows: list[SweepRow]
    """The best combination comes first, and those that failed come last."""
    ranked_by: str | None
    """The measure, such as "mrpc accuracy" or "held-out loss". It is None if no measure compares all the runs."""

    @classmethod
    def ranked(cls, rows: list[SweepRow]) -> Self:
        """Ranks by the first task's main metric, or else by the held-out loss. Ties keep their order."""
        finished, failed = [row for row in rows if row.result], [row for row in rows if not row.result]
        measure, figures = _common_measure([row.result for row in finished if row.result])
        if measure:
            finished = [row for _, row in sorted(zip(figures, finished, strict=True), key=lambda pair: pair[0])]
        return cls(rows=finished + failed, ranked_by=measure)

    @property
    def best(self) -> RunResult | None:
        return self.rows[0].result if self.ranked_by else None

    def as_json(self) -> dict[str, Any]:
        return {"ranked_by": self.ranked_by, "rows": [row.as_json() for row in self.rows]}


def _common_measure(runs: list[RunResult]) -> tuple[str | None, list[float]]:
    """Returns a measure that all the runs took on the same data, and a figure for each run, where lower is better."""

    def have_the_same(*inputs: str) -> bool:
        return all(name in run.inputs and run.inputs[name] == runs[0].inputs[name] for name in inputs for run in runs)

    if not runs:
        return None, []
    task = next(iter(runs[0].tasks), None)
    if task and all(task in run.tasks for run in runs) and have_the_same(f"task {task}"):
        return f"{task} {runs[0].tasks[task].main_metric_name}", [-run.tasks[task].main_score for run in runs]
    losses = [run.heldout_loss for run in runs if run.heldout_loss is not None]
    if len(losses) == len(runs) and have_the_same(*LOSS_INPUTS):
        return "held-out loss", losses
    return None, []
