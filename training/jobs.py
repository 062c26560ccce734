"""The requests that the flow sends to training code. Importing them loads no torch."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from bert_core.hardware import Workers
from bert_core.ray_handle import Job
from bert_core.settings import LATER_PHASES, EvaluateSettings, Settings, TrainSettings
from bert_core.store import Output
from corpus.pair_tasks import PairTask
from corpus.shards import HELDOUT

MODEL, METRICS, TENSORBOARD = "model", "metrics.json", "tensorboard"
RISE = 1.02
"""A held-out loss above its lowest by this factor is more than noise."""


def checkpoint_name(step: int) -> str:
    return f"step-{step:08}"


class PhaseData(BaseModel):
    shards: list[Path]
    heldout: list[Path]
    rows: int
    tokens: int

    @classmethod
    def of(cls, samples: Output, shards: Output) -> Self:
        rows, tokens = shards.counters["rows"], shards.counters["tokens"]
        return cls(shards=shards.read(), heldout=samples.read(f"{HELDOUT}/"), rows=rows, tokens=tokens)


class Start(BaseModel):
    """The model that training starts from, if the `model` settings do not describe it."""

    folder: Path | None = None
    config: dict[str, Any] | None = None
    """Of a new model."""
    digest: str | None = None
    """Of either."""


class TrainJob(Job):
    settings: Settings
    workers: Workers
    data: list[PhaseData]
    tokenizer: Path
    token_counts: Path
    start: Start = Start()
    checkpoints: Path
    folder: Path


def schedules(settings: Settings, data: list[PhaseData]) -> list[TrainSettings]:
    """Each phase's settings, with its length in steps."""
    return [phase.train.in_steps(each.rows, each.tokens) for phase, each in zip(settings.phases, data, strict=True)]


def deciding_settings(settings: Settings, start: Start) -> dict[str, Any]:
    """Beside the data, all that the trained model depends on."""
    later = {name: values for name, values in settings.keyed().items() if name in LATER_PHASES}
    model = start.digest or settings.model.keyed()
    return {"model": model, "train": settings.train.keyed(), "length": settings.samples.length, **later}


class EvaluateJob(Job):
    settings: EvaluateSettings
    model: Path
    task: PairTask
    use_gpu: bool = True
    """If there is one."""
