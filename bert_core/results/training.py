"""What training measures, in each of its modes, and what the nightly gate measures of a trained model."""

import math
from typing import Any, Literal, NamedTuple

from pydantic import Field

from bert_core.results.base import Result
from bert_core.results.scores import ComputePath, ScoresByTask, WithMetrics

LEAST_TELLING_CHANCE_LOSS = math.log(15.5)
"""With under 16 held-out passages to choose from, an embedder's loss says nothing about it."""


class HeldoutScores(Result):
    heldout_loss: float
    heldout_accuracy: float | None = None
    next_sentence_accuracy: float | None = None


class HeldoutPoint(HeldoutScores):
    step: int
    train_loss: float | None


class DevPoint(WithMetrics):
    step: int
    epoch: int
    train_loss: float


class PhaseLength(Result):
    steps: int
    epochs: float


class FilledIn(Result):
    """A held-out passage with one word hidden, and the model's guesses for that word."""

    before: str
    word: str
    after: str
    guesses: list[str]


class Guessing(NamedTuple):
    """The held-out scores that need no model, and that a model must beat."""

    name: str
    loss: float
    accuracy: float | None


class TrainingMetrics(ComputePath):
    """What both pre-training and fine-tuning record."""

    steps: int
    resumed_from_step: int
    epochs: float
    tokens: int
    workers: int
    device: str
    exported: Literal["last", "best", "start"] | None = None
    exported_step: int | None = None
    tokens_per_second: float | None = None

    @property
    def trained_on(self) -> str:
        return f"{self.workers} × {self.device} in {self.compute_path}"

    @property
    def step_of_model(self) -> int:
        """Returns the step whose model was exported."""
        return self.steps if self.exported_step is None else self.exported_step


class PretrainMetrics(HeldoutScores, TrainingMetrics):
    """The held-out scores are those of the exported model, on the last phase's samples."""

    heldout_perplexity: float | None = None
    last_heldout_loss: float | None = None
    start_heldout_loss: float | None = None
    start_share: float | None = None
    """The share of the starting weights in the exported ones."""
    best_step: int | None = None
    best_heldout_loss: float | None = None
    chance_loss: float | None = None
    """An embedder has this held-out loss of guessing a query's passage at random, and no unigram scores."""
    chance_accuracy: float | None = None
    unigram_loss: float | None = None
    """The held-out loss of guessing by word frequency."""
    unigram_perplexity: float | None = None
    unigram_accuracy: float | None = None
    sequences_per_second: float | None = None
    data_wait_share: float | None = None
    peak_memory_bytes: int | None = None
    flops_utilisation: float | None = None
    phases: list[PhaseLength] = Field(default=[])
    parameters: int
    curve: list[HeldoutPoint]
    filled_in: list[FilledIn]

    @property
    def is_of_embedder(self) -> bool:
        return self.chance_loss is not None

    @property
    def is_loss_telling(self) -> bool:
        return self.chance_loss is None or self.chance_loss >= LEAST_TELLING_CHANCE_LOSS

    @property
    def guessing(self) -> Guessing:
        if self.unigram_loss is None:
            return Guessing("chance", self.chance_loss or 0, self.chance_accuracy)
        return Guessing("word frequency", self.unigram_loss, self.unigram_accuracy)

    @property
    def at_start(self) -> HeldoutScores | None:
        """Returns the scores before the first step on the last phase's samples, as far as they were measured."""
        if len(self.phases) < 2:
            return self.curve[0]
        return None if self.start_heldout_loss is None else HeldoutScores(heldout_loss=self.start_heldout_loss)

    @property
    def export_note(self) -> str | None:
        """Returns a sentence if the exported model is not that of the last step."""
        if self.step_of_model == self.steps and not self.start_share:
            return None
        which = f"the checkpoint of step {self.step_of_model:,}" if self.step_of_model else "the starting model"
        if self.start_share:
            which = f"an average of the starting model ({self.start_share:.0%}) and {which}"
        note = f"The exported and scored model is {which}."
        if self.last_heldout_loss is None:
            return note
        return f"{note} Training ended at step {self.steps:,}, with a held-out loss of {self.last_heldout_loss:.3f}."


class FinetuneMetrics(TrainingMetrics):
    curve: list[DevPoint]
    tasks: ScoresByTask


AnyTrainingMetrics = PretrainMetrics | FinetuneMetrics


def parse_training(counters: dict[str, Any]) -> AnyTrainingMetrics:
    """Parses the counters of a train output."""
    return (PretrainMetrics if "heldout_loss" in counters else FinetuneMetrics).model_validate(counters)


class LoaderTiming(Result):
    batches: int
    batch_size: int
    samples: int
    samples_per_second: float
    tokens_per_second: float
    padding_share: float


class BlockLosses(Result):
    """A model's summed loss and number of masked words or queries, for each block of the gate's samples."""

    sums: list[float]
    targets: list[float]


class UnseenCounts(Result):
    """The number of held-out samples, and how many of them none of the gate's models was trained on."""

    samples: int
    unseen: int
