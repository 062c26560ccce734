"""The jobs that the flow sends to Ray to train and to score models. Importing this loads no torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from bert_core.cluster.inputs import Input, UsersFolder
from bert_core.cluster.jobs import Job
from bert_core.hardware.devices import Workers
from bert_core.results.scores import dump_scores
from bert_core.settings import LATER_PHASES, EvaluateSettings, Settings, Speedup, TrainSettings
from bert_core.storage.manifest import Counters
from bert_core.storage.store import Output
from corpus.labelled.task import Task
from corpus.shards import HELDOUT
from training.engine.extension import EXTENDS, Extension

if TYPE_CHECKING:
    import torch

    from training.engine.objective import Objective
    from training.engine.ranks import Ranks

# These name the files and folders in the outputs of training and of evaluation.
MODEL, METRICS, TENSORBOARD, LOGS = "model", "metrics.json", "tensorboard", "logs"
SCORES, DEV_ROWS = "scores.json", "dev"
INTEL_LOG = "intel.log"
_RANDOM_STATE_LOCK = threading.Lock()


class PhaseData(BaseModel):
    """The samples of one phase of pre-training. `rows` and `tokens` count those in the shards."""

    shards: Input
    heldout: Input
    rows: int
    tokens: int

    @classmethod
    def of(cls, samples: Output, shards: Output) -> Self:
        rows, tokens = shards.counters["rows"], shards.counters["tokens"]
        return cls(shards=Input.of(shards), heldout=Input.of(samples, HELDOUT), rows=rows, tokens=tokens)


class Start(BaseModel):
    """The model that training starts from: a trained one's folder, or a new one's config.

    With neither, the `model` settings describe a new model.
    """

    folder: Input | None = None
    config: dict[str, Any] | None = None
    digest: str | None = None
    """This identifies the content of the folder or of the config."""
    pooling: str | None = None
    """This identifies the pooling of a model that is an embedder already."""
    positions: int | None = None
    """The model can read sequences of at most this many tokens."""
    knows_new_words: bool = False
    """This is true if the model was trained with the words that were added to its tokenizer."""
    replaced_tokenizer: Input | None = None
    """This is the model's own tokenizer, if the run learns a new vocabulary."""

    def longest_sequence(self, settings: Settings) -> int:
        return self.positions or max(512, *(phase.samples.length for phase in settings.phases))


class WorkerJob(Job):
    """A job that trains one model on a group of workers. Each subclass names its objective."""

    settings: Settings
    workers: Workers
    tokenizer: Input
    start: Start = Start()
    extension: Extension | None = None
    checkpoints: Path
    folder: Path
    """The first rank leaves the model, the metrics and the logs here."""
    output_dir: UsersFolder = None
    tensorboard_dir: UsersFolder = None

    def objective(self, ranks: "Ranks") -> "Objective":
        raise NotImplementedError

    def run(self) -> Counters:
        from training.launch.ray_train import train_on_ray

        return train_on_ray(self)

    def train(self, device: "torch.device") -> None:
        """Does one rank's part of the training. A launcher calls this in every worker."""
        from training.worker import run_worker

        run_worker(self, device)

    @property
    def stall_seconds(self) -> float:
        return 60 * self.settings.train.stall_minutes

    @property
    def gpus(self) -> tuple[int, int]:
        most = 0 if self.workers.device == "cpu" else self.workers.number
        return min(self.settings.train.min_workers or most, most), most


class TrainJob(WorkerJob):
    """Trains a masked language model or an embedder on a corpus."""

    data: list[PhaseData]
    token_counts: Input

    def objective(self, ranks: "Ranks") -> "Objective":
        from training.objectives.contrastive import Contrastive
        from training.objectives.masked_lm import MaskedLM

        return (Contrastive if self.settings.trains_embedder else MaskedLM)(self, ranks)


class FinetuneJob(WorkerJob):
    """Fine-tunes the starting model on one task, with scores and a checkpoint after each epoch."""

    task: Task

    def objective(self, ranks: "Ranks") -> "Objective":
        from training.objectives.task_kinds import OBJECTIVE_OF_TASK_KIND

        assert self.start.folder
        objective, settings = OBJECTIVE_OF_TASK_KIND[self.task.kind], self.settings
        return objective(self.start.folder.read(), self.task, ranks, settings.train, settings.evaluate.length)


class EvaluateJob(Job):
    """Scores a model on each task, by fine-tuning it with each seed or by searching. It resumes from its `folder`."""

    settings: EvaluateSettings
    model: Input
    tasks: list[Task]
    folder: Path
    use_gpu: bool = True
    """The job takes a GPU only if this is true and there is one."""
    in_fp32: bool = False
    """If this is false, the precision is chosen for the device."""
    micro_batch_tokens: int | None = None
    speedups: list[Speedup] | None = None

    def run(self) -> Counters:
        from training.evaluation.finetune import evaluate

        with _own_random_state():
            return dump_scores(evaluate(self))

    @property
    def gpus(self) -> tuple[int, int]:
        return (1, len(self.tasks) * self.settings.seeds) if self.use_gpu else (0, 0)


class UntrainedJob(Job):
    """Exports a new model with the very weights that training starts from, to serve as a baseline."""

    settings: Settings
    start: Start
    tokenizer: Input
    token_counts: Input
    folder: Path

    def run(self) -> Counters:
        from training.export.huggingface import export
        from training.model.build import pretraining_model

        tokenizer = self.tokenizer.read()
        with _own_random_state():
            model = pretraining_model(self.settings, tokenizer, self.start, self.token_counts.read())
        export(model, tokenizer, self.folder / MODEL)
        return {}


class RescoreJob(Job):
    """Measures a finished model's loss on held-out samples, and returns the fields of `BlockLosses`."""

    model: Input
    heldout: Input
    objective: str
    use_gpu: bool

    def run(self) -> Counters:
        from training.evaluation.rescore import heldout_losses

        return heldout_losses(self).model_dump()

    @property
    def gpus(self) -> tuple[int, int]:
        return (1, 1) if self.use_gpu else (0, 0)


@contextmanager
def _own_random_state() -> Iterator[None]:
    """A small job runs in the caller's process, where other runs and the caller share torch's one generator."""
    import torch

    with _RANDOM_STATE_LOCK, torch.random.fork_rng(devices=[]):
        yield


def schedules(settings: Settings, data: list[PhaseData]) -> list[TrainSettings]:
    """Returns each phase's settings, with its length in steps even if it was given in tokens or epochs."""
    return [phase.train.in_steps(each.rows, each.tokens) for phase, each in zip(settings.phases, data, strict=True)]


def deciding_settings(settings: Settings, start: Start, extension: Extension | None = None) -> dict[str, Any]:
    """Returns all that the trained model depends on, apart from the data. The training key hashes this."""
    deciding = {
        "model": start.digest or settings.model.keyed(),
        "train": settings.train.keyed(),
        "length": settings.samples.length,
        **{name: values for name, values in settings.keyed().items() if name in LATER_PHASES},
    }
    if settings.is_finetuning and settings.evaluate.length:
        deciding["evaluate"] = {"length": settings.evaluate.length}
    if settings.trains_embedder and start.pooling:
        deciding["pooling"] = start.pooling
    if extension:
        deciding[EXTENDS] = extension.model_dump()
    return deciding
