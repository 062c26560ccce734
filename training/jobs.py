"""The requests that the flow sends to training code. Importing them loads no torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from bert_core.cluster.jobs import Job
from bert_core.hardware.devices import Workers
from bert_core.settings import LATER_PHASES, EvaluateSettings, Settings, TrainSettings
from bert_core.storage.store import Output
from corpus.labelled.task import Task
from corpus.shards import HELDOUT
from training.engine.extension import Extension

MODEL, METRICS, TENSORBOARD, LOGS = "model", "metrics.json", "tensorboard", "logs"
SCORES, KEPT_MODELS = "scores.json", "models"
INTEL_LOG = "intel.log"


class PhaseData(BaseModel):
    shards: list[Path]
    heldout: list[Path]
    rows: int
    tokens: int

    @classmethod
    def of(cls, samples: Output, shards: Output, files: Callable[[Output, str], list[Path]] = Output.read) -> Self:
        rows, tokens = shards.counters["rows"], shards.counters["tokens"]
        return cls(shards=files(shards, ""), heldout=files(samples, f"{HELDOUT}/"), rows=rows, tokens=tokens)


class Start(BaseModel):
    """The model that training starts from, if the `model` settings do not describe it."""

    folder: Path | None = None
    config: dict[str, Any] | None = None
    """Of a new model."""
    digest: str | None = None
    """Of either."""
    positions: int | None = None
    """The longest sequence that either can read."""
    knows_new_words: bool = False
    """Whether the model was trained with the words that were added to its tokenizer."""

    def longest_sequence(self, settings: Settings) -> int:
        return self.positions or max(512, *(phase.samples.length for phase in settings.phases))


class WorkerJob(Job):
    """What every rank is given, under any launcher. The first leaves the results in `folder`."""

    ENTRY: ClassVar[str]
    """The function that takes the job and a device."""

    settings: Settings
    workers: Workers
    tokenizer: Path
    start: Start = Start()
    extension: Extension | None = None
    checkpoints: Path
    folder: Path
    output_dir: Path | None = None
    tensorboard_dir: Path | None = None

    @property
    def inputs(self) -> list[Path]:
        return [self.tokenizer, *filter(None, [self.start.folder])]

    @property
    def stall_seconds(self) -> float:
        return 60 * self.settings.train.stall_minutes

    @property
    def gpus(self) -> tuple[int, int]:
        most = 0 if self.workers.device == "cpu" else self.workers.number
        return min(self.settings.train.min_workers or most, most), most

    @property
    def curve_folders(self) -> list[Path]:
        return [self.checkpoints / TENSORBOARD, *filter(None, [self.tensorboard_dir])]


class TrainJob(WorkerJob):
    ENTRY = "training.objectives.pretrain:pretrain"

    data: list[PhaseData]
    token_counts: Path

    @property
    def inputs(self) -> list[Path]:
        files = [file for data in self.data for file in (*data.shards, *data.heldout)]
        return [*super().inputs, self.token_counts, *files]


class FinetuneJob(WorkerJob):
    ENTRY = "training.objectives.task_training:train_on_task"

    task: Task


TrainingJob = TrainJob | FinetuneJob


def schedules(settings: Settings, data: list[PhaseData]) -> list[TrainSettings]:
    """Each phase's settings, with its length in steps."""
    return [phase.train.in_steps(each.rows, each.tokens) for phase, each in zip(settings.phases, data, strict=True)]


def deciding_settings(settings: Settings, start: Start, extension: Extension | None = None) -> dict[str, Any]:
    """Beside the data, all that the trained model depends on."""
    later = {name: values for name, values in settings.keyed().items() if name in LATER_PHASES}
    if settings.train.mode == "finetune" and settings.evaluate.length:
        later["evaluate"] = {"length": settings.evaluate.length}
    if extension:
        later["extends"] = extension.model_dump()
    model = start.digest or settings.model.keyed()
    return {"model": model, "train": settings.train.keyed(), "length": settings.samples.length, **later}


class EvaluateJob(Job):
    settings: EvaluateSettings
    model: Path
    tasks: list[Task]
    folder: Path
    use_gpu: bool = True
    """If there is one."""
    in_fp32: bool = False
    """Otherwise the precision is chosen for the device."""

    @property
    def gpus(self) -> tuple[int, int]:
        return (1, len(self.tasks) * self.settings.seeds) if self.use_gpu else (0, 0)


class UntrainedJob(Job):
    settings: Settings
    start: Start
    tokenizer: Path
    token_counts: Path
    folder: Path


class RescoreJob(Job):
    model: Path
    heldout: list[Path]
    with_pairs: bool
    use_gpu: bool

    @property
    def gpus(self) -> tuple[int, int]:
        return (1, 1) if self.use_gpu else (0, 0)
