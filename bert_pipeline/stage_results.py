"""What each stage hands to the next one.

These are attrs classes because Prefect walks through every field of a dataclass or a pydantic model that is passed to
a task, which would take minutes for a corpus of many files.
"""

from pathlib import Path
from typing import Self

from attrs import frozen

from bert_core.results.data import BalanceCounts, ImportCounts, TextCounts, parse_samples
from bert_core.results.scores import ScoresByTask, parse_scores
from bert_core.results.training import AnyTrainingMetrics, parse_training
from bert_core.storage.kept_models import kept_models
from bert_core.storage.store import Output
from bert_pipeline.results import EvaluationResult
from corpus.preprocess import TOKENIZER
from corpus.shards import EMITTED
from corpus.sources.files import CorpusFile
from training.jobs import MODEL


@frozen
class StageResult:
    output: Output
    """The stage's folder in the store. If training has several phases, a data stage gives the last one's."""


@frozen
class Corpus(StageResult):
    """The downloaded corpus. The output holds the labelled tasks, and each corpus file is stored by itself."""

    files: list[CorpusFile]


@frozen
class Samples(StageResult):
    """The tokenized training samples and the held-out ones."""

    phases: list[Output]

    @classmethod
    def of(cls, phases: list[Output]) -> Self:
        return cls(phases[-1], phases)

    @property
    def counts(self) -> TextCounts | ImportCounts:
        return parse_samples(self.output.counters)

    @property
    def tokenizer(self) -> Path:
        """Returns the tokenizer's folder, which transformers can load."""
        return self.output.read_folder(TOKENIZER)


@frozen
class Shards(StageResult):
    """The training samples, shuffled into shards of equal size."""

    phases: list[Output]
    samples: Samples
    emitted: Output | None = None
    """The first phase's shards in the format that `balance.emit` asks for."""

    @classmethod
    def of(cls, phases: list[Output], samples: Samples, emitted: Output | None = None) -> Self:
        return cls(phases[-1], phases, samples, emitted)

    @property
    def counts(self) -> BalanceCounts:
        return BalanceCounts.model_validate(self.output.counters)

    @property
    def files(self) -> list[Path]:
        """Returns the shards on this machine, after verifying them."""
        return self.output.read()

    @property
    def emitted_location(self) -> str | None:
        return f"{self.emitted.location}/{EMITTED}" if self.emitted else None


@frozen
class TrainedModel(StageResult):
    samples: Samples | None
    """The samples that it was pre-trained on. A model that was only fine-tuned has none."""

    @property
    def folder(self) -> Path:
        """Returns the model as a Hugging Face folder on this machine, after verifying it."""
        return self.output.read_folder(MODEL)

    @property
    def metrics(self) -> AnyTrainingMetrics:
        return parse_training(self.output.counters)


@frozen
class Scores(StageResult):
    """A model's scores on the tasks, and those of its baselines."""

    baselines: dict[str, ScoresByTask]

    @property
    def tasks(self) -> ScoresByTask:
        return parse_scores(self.output.counters)

    @property
    def fine_tuned(self) -> dict[str, Path]:
        """Returns the folder of each task's fine-tuned model, if it was kept."""
        return kept_models(self.output)

    def summary(self) -> EvaluationResult:
        return EvaluationResult(tasks=self.tasks, baselines=self.baselines, fine_tuned=self.fine_tuned)


@frozen
class Report:
    """A run's folder, once its results, its HTML report and its model's card are written."""

    folder: Path
    verdict: str
    inputs: dict[str, str]
    """The digests of the data and models that the run read, by name."""
