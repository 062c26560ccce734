"""A model's scores on a labelled task, and how they compare with others."""

from collections.abc import Iterator
from statistics import median, stdev
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field

from bert_core.results.base import Result

METRIC_NAMES = {
    "accuracy": "accuracy",
    "f1": "F1",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "entity_f1": "entity F1",
    "matthews": "Matthews",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "ndcg_at_10": "nDCG@10",
    "recall_at_100": "recall@100",
    "mrr_at_10": "MRR@10",
}
"""Each metric's name for readers, by its stored name."""
RANKING_METRICS = ("ndcg_at_10", "recall_at_100", "mrr_at_10")

FAILED_SEED_GAP = 0.05
"""A seed counts as failed if it is this far behind the median, and nearer to the floor than to that."""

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
    epochs: int | None = None
    """The epochs that were run, if fine-tuning chose its own length."""
    best_epoch: int | None = None
    """The epoch after which the scored model was taken."""
    validation_rows: int | None = None
    validation_score: float | None = None
    """The mean of the task's metrics on the validation rows, which were carved from the training rows."""
    was_restarted: bool = False
    """Whether a first try at a higher rate diverged, or gave one answer to every validation row."""


class RowCounts(Result):
    train: int
    dev: int
    dropped_from_train: int = 0
    """The training rows that were left out because they are dev or test rows too."""
    dev_in_train: int = 0
    """The dev rows that are still among the training rows."""


class Reference(NamedTuple):
    """A way of answering that needs no encoder, and an encoder's gain over it."""

    name: str
    metrics: dict[str, float]
    gain: Gain | None

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]


class TaskScores(WithMetrics):
    """A model's scores on a task's dev set. Its `metrics` are the means over the seeds."""

    spread: dict[str, float | None] = Field(default={})
    """Each metric's standard deviation over the seeds. It is None for a single seed."""
    floor: dict[str, float]
    """The scores of always giving the majority answer, or of ranking at random. The main metric comes first."""
    gain_over_floor: Gain | None = None
    bag_of_words: dict[str, float] | None = None
    """These are the scores of a linear classifier on the rows' words. Only classes and labels have them."""
    gain_over_bag_of_words: Gain | None = None
    bm25: dict[str, float] | None = None
    """These are the scores of a search by keywords. Only a retrieval task has them."""
    gain_over_bm25: Gain | None = None
    rows: RowCounts | None = None
    seeds: list[SeedScores]
    """A retrieval task has none, since the model is scored as it is."""
    unanswered_classes: int = 0
    """The most classes of the dev rows that one seed's model never gave as an answer."""
    length: int | None = None
    """The number of tokens at which rows were cut."""
    cut_rows: RowCounts | None = None
    gain: Gain | None = None
    """In a baseline's scores, the gain of the evaluated model over that baseline."""
    test: Self | None = None
    """The same fine-tuned models' scores on the test set, if the task has one. Its `rows.dev` counts the test rows."""

    @property
    def splits(self) -> dict[str, Self]:
        return {"dev": self, "test": self.test} if self.test else {"dev": self}

    @property
    def references(self) -> list[Reference]:
        if self.bm25:
            by_chance = Reference("a random order", self.floor, self.gain_over_floor)
            return [by_chance, Reference("BM25", self.bm25, self.gain_over_bm25)]
        floor = Reference("always the majority answer", self.floor, self.gain_over_floor)
        if not self.bag_of_words:
            return [floor]
        return [floor, Reference("a bag of words", self.bag_of_words, self.gain_over_bag_of_words)]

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
    def has_one_answer(self) -> bool:
        """Tells whether every seed's model gave one answer to all rows."""
        return bool(self.seeds) and self.seeds_with_one_answer == len(self.seeds)

    @property
    def seeds_that_learned_nothing(self) -> int:
        floor = self.floor[self.main_metric]
        return sum(seed.one_answer or seed.metrics[self.main_metric] <= floor for seed in self.seeds)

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

    @property
    def method(self) -> str | None:
        """Says in a sentence what fine-tuning chose, if it chose its own length."""
        if not self.seeds or not (first := self.seeds[0]).best_epoch:
            return None
        rates = " or ".join(dict.fromkeys(f"{seed.learning_rate:.2g}" for seed in self.seeds))
        if not first.validation_rows:
            return f"The training rows are too few to validate on, so all {first.epochs} epochs ran, at {rates}."
        epochs = ", ".join(f"{seed.best_epoch} of {seed.epochs}" for seed in self.seeds)
        return (
            f"{first.validation_rows:,} training rows were set aside, and chose epoch {epochs}, at a rate of {rates}."
        )

    def caveats(self, task: str) -> list[str]:
        """Returns a sentence for each thing that bears on the scores, to be shown wherever they are."""
        if self.bm25:
            long = self.cut_rows.dev if self.cut_rows else 0
            return [f"{long:,} documents were cut at {self.length:,} tokens. BM25 reads them whole."] if long else []
        sentences = [self.one_answer_warning(task), *self._seed_caveats()]
        for split, scores in self.splits.items():
            rows, cut = scores.rows, scores.cut_rows
            if rows and rows.dev_in_train:
                shared = f"{rows.dev_in_train:,} of the {rows.dev:,} {split} rows"
                sentences.append(f"{shared} are training rows too, which flatters the scores.")
            if cut and (cut.train or cut.dev):
                sentences.append(
                    f"{cut.train:,} training and {cut.dev:,} {split} rows were cut at {self.length:,} tokens."
                )
        if self.rows and (dropped := self.rows.dropped_from_train):
            sentences.append(
                f"{dropped:,} training rows were left out, because they are {' or '.join(self.splits)} rows too."
            )
        if self.unanswered_classes and not self.seeds_with_one_answer:
            sentences.append(f"At least one seed's model never answers {self.unanswered_classes} of the classes.")
        return [*filter(None, sentences), *filter(None, [self.method])]

    def _seed_caveats(self) -> Iterator[str]:
        if self.gain_over_floor and len(self.seeds) == 1:
            yield "One seed cannot show how much seeds differ, so the intervals may be too narrow."
        floor, has_learned = self.floor[self.main_metric], self.gain_over_floor and self.gain_over_floor.difference > 0
        usual = median(seed.metrics[self.main_metric] for seed in self.seeds)
        for seed in self.seeds:
            if seed.was_restarted:
                yield f"Seed {seed.seed} diverged or learned nothing, and was trained again at a lower rate."
            score = seed.metrics[self.main_metric]
            if has_learned and not seed.one_answer and usual - score > max(FAILED_SEED_GAP, (usual - floor) / 2):
                yield f"Seed {seed.seed} reached only {score:.3f}, where {usual:.3f} is usual. It may have diverged."


ScoresByTask = dict[str, TaskScores]


def parse_scores(counters: dict[str, Any]) -> ScoresByTask:
    """Parses the counters of an evaluate output."""
    return {task: TaskScores.model_validate(scores) for task, scores in counters.items()}


def dump_scores(scores: ScoresByTask) -> dict[str, Any]:
    return {task: each.model_dump() for task, each in scores.items()}


def list_metrics(metrics: dict[str, float]) -> str:
    """Returns a phrase such as "accuracy 0.684, F1 0.812"."""
    return ", ".join(f"{METRIC_NAMES[metric]} {value:.3f}" for metric, value in metrics.items())
