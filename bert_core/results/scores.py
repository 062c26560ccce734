"""A model's scores on a labelled task, and how they compare with others."""

from statistics import stdev
from typing import Any, Literal, Self

from pydantic import Field

from bert_core.results.base import Result

METRIC_NAMES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "macro_f1": "macro F1",
    "entity_f1": "entity F1",
    "matthews": "Matthews",
    "pearson": "Pearson",
    "spearman": "Spearman",
}
"""Each metric's name for readers, by its stored name."""

Verdict = Literal["better", "worse", "unclear"]


class Gain(Result):
    """One model's score less another's. The verdict is `unclear` if the 95% interval includes 0."""

    difference: float
    interval: list[float]
    verdict: Verdict

    @property
    def figures(self) -> str:
        low, high = self.interval
        return f"{self.difference:+.3f}, 95% interval {low:+.3f} to {high:+.3f}"

    def __str__(self) -> str:
        return f"{self.verdict} ({self.figures})"

    def relative_to(self, other: str) -> str:
        """Returns a phrase such as "better than the floor (+0.021, 95% interval +0.008 to +0.034)"."""
        relation = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
        return f"{relation[self.verdict]} {other} ({self.figures})"


class WithMetrics(Result):
    """A result that also has one field for each of a task's metrics, such as `accuracy` and `f1`."""

    @classmethod
    def of(cls, metrics: dict[str, float], **fields: Any) -> Self:
        return cls(**metrics, **fields)

    @property
    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in (self.model_extra or {}).items() if name in METRIC_NAMES}


class ComputePath(Result):
    """How a model was run. This is recorded beside a result, and is never part of its key."""

    precision: str | None = None
    matrix_library: str | None = None
    attention: str | None = None
    compiled: bool | None = None

    @property
    def compute_path(self) -> str:
        """Returns a phrase such as "bf16 on oneDNN, padded attention, compiled", or as much as was recorded."""
        if not self.matrix_library:
            return self.precision or ""
        compiled = "compiled" if self.compiled else "not compiled"
        return f"{self.precision} on {self.matrix_library}, {self.attention} attention, {compiled}"


class SeedScores(WithMetrics, ComputePath):
    seed: int
    one_answer: bool
    """Whether the model gave the same answer to every dev row."""
    learning_rate: float


class RowCounts(Result):
    train: int
    dev: int
    dropped_from_train: int = 0
    """The training rows that were left out because they are dev rows too."""
    dev_in_train: int = 0
    """The dev rows that are still among the training rows."""


class TaskScores(WithMetrics):
    """A model's scores on a task's dev set. Its `metrics` are the means over the seeds."""

    spread: dict[str, float | None] = Field(default={})
    """Each metric's standard deviation over the seeds. It is None for a single seed."""
    floor: dict[str, float]
    """The scores of always giving the majority answer. The main metric comes first."""
    gain_over_floor: Gain | None = None
    rows: RowCounts | None = None
    seeds: list[SeedScores]
    length: int | None = None
    """The number of tokens at which rows were cut."""
    cut_rows: RowCounts | None = None
    gain: Gain | None = None
    """In a baseline's scores, the gain of the evaluated model over that baseline."""

    @property
    def main_metric(self) -> str:
        """Returns the metric that verdicts, the gate and a sweep's ranking go by."""
        return next(iter(self.floor))

    @property
    def main_metric_name(self) -> str:
        return METRIC_NAMES[self.main_metric]

    @property
    def main_score(self) -> float:
        return self.metrics[self.main_metric]

    @property
    def metric_names(self) -> dict[str, str]:
        return {metric: METRIC_NAMES[metric] for metric in self.floor}

    @property
    def seeds_with_one_answer(self) -> int:
        return sum(seed.one_answer for seed in self.seeds)

    @property
    def compute_paths(self) -> str:
        """Lists how the seeds were run, which may differ between machines. It is empty if that was not recorded."""
        return "; or ".join(dict.fromkeys(seed.compute_path for seed in self.seeds if seed.compute_path))

    def with_spread(self, metric: str) -> str:
        """Returns a metric as "0.812 ± 0.004", or only its value if there is one seed."""
        mean = f"{self.metrics[metric]:.3f}"
        return f"{mean} ± {stdev(seed.metrics[metric] for seed in self.seeds):.3f}" if len(self.seeds) > 1 else mean

    def __str__(self) -> str:
        return ", ".join(f"{name} {self.with_spread(metric)}" for metric, name in self.metric_names.items())

    def one_answer_warning(self, task: str) -> str | None:
        if not self.seeds_with_one_answer:
            return None
        return (
            f"With {self.seeds_with_one_answer} of {len(self.seeds)} seeds the model gave one answer to every row of "
            f"{task}: it did not learn the task, and those scores are the floor at best."
        )

    def caveats(self, task: str) -> list[str]:
        """Returns a sentence for each thing that bears on the scores, to be shown wherever they are."""
        sentences, rows, cut = [], self.rows, self.cut_rows
        if warning := self.one_answer_warning(task):
            sentences.append(warning)
        if rows and rows.dev_in_train:
            sentences.append(
                f"{rows.dev_in_train:,} of the {rows.dev:,} dev rows are training rows too, which flatters the scores."
            )
        if rows and rows.dropped_from_train:
            sentences.append(f"{rows.dropped_from_train:,} training rows were left out, because they are dev rows too.")
        if cut and (cut.train or cut.dev):
            sentences.append(f"{cut.train:,} training and {cut.dev:,} dev rows were cut at {self.length:,} tokens.")
        if self.gain_over_floor and len(self.seeds) == 1:
            sentences.append("One seed cannot show how much seeds differ, so the intervals may be too narrow.")
        return sentences


ScoresByTask = dict[str, TaskScores]


def parse_scores(counters: dict[str, Any]) -> ScoresByTask:
    """Parses the counters of an evaluate output."""
    return {task: TaskScores.model_validate(scores) for task, scores in counters.items()}


def dump_scores(scores: ScoresByTask) -> dict[str, Any]:
    return {task: each.model_dump() for task, each in scores.items()}


def list_metrics(metrics: dict[str, float]) -> str:
    """Returns a phrase such as "accuracy 0.684, F1 0.812"."""
    return ", ".join(f"{METRIC_NAMES[metric]} {value:.3f}" for metric, value in metrics.items())
