"""The requests that the flow sends to training code. Importing them loads no torch."""

from pathlib import Path

from bert_core.hardware import Workers
from bert_core.ray_handle import Job
from bert_core.settings import EvaluateSettings, Settings
from corpus.pair_tasks import PairTask

MODEL, METRICS, TENSORBOARD = "model", "metrics.json", "tensorboard"


class TrainJob(Job):
    settings: Settings
    workers: Workers
    shards: list[Path]
    heldout: list[Path]
    tokenizer: Path
    token_counts: Path
    start_from: Path | None = None
    checkpoints: Path
    folder: Path


class EvaluateJob(Job):
    settings: EvaluateSettings
    model: Path
    task: PairTask
    use_gpu: bool = True
    """If there is one."""
