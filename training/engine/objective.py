"""The interface between the trainer and what it trains a model to do."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bert_core.results.training import TrainingMetrics
from training.devices.fast_path import FastPath
from training.engine.checkpoints import Checkpoints, TrainingState
from training.engine.phase import Phase
from training.engine.step_runner import StepRunner
from training.jobs import WorkerJob

Figures = dict[str, float | None]


class Objective(ABC):
    """Gives the trainer a model, batches, losses and scores. Every rank has one, and calls it in the same order."""

    loss_names: tuple[str, ...] = ("loss",)
    """These name the runner's losses. The first is the loss that progress and curves show."""
    scores_before_training: ClassVar[bool] = False
    divergence_message: ClassVar[str] = (
        "Training diverged by step {step}: {sign}. Lower train.learning_rate. Earlier checkpoints are kept."
    )

    label: str = "Training"
    """Progress is shown under this label."""
    model: Any
    """This is the transformers model whose weights the checkpoints hold."""
    path: FastPath
    runner: StepRunner
    """For a loss that is no sum over micro-batches, as with in-batch negatives, override its `accumulate`."""
    phases: list[Phase]
    row_length: int | None = None
    """A task's rows are cut to this many tokens."""

    @abstractmethod
    def score(self, state: TrainingState) -> Figures:
        """Returns the next row of the curve. It may name the present step in `state` as the best one."""

    def export(self, job: WorkerJob, state: TrainingState, checkpoints: Checkpoints) -> TrainingMetrics:
        """Writes the trained model into the job's folder, and returns the run's metrics. Only rank 0 calls this."""
        raise NotImplementedError(f"{type(self).__name__} is not the objective of a run's training stage")

    def write_pooling(self, folder: Path) -> None:
        """Adds sentence-transformers' files to a checkpoint's or a model's folder, if the model is an embedder."""
        return

    def after_step(self, step: int) -> None:
        """Is called after each update, before the model is scored or saved."""
        return

    def has_converged(self, state: TrainingState) -> bool:
        """Tells, after each new row of the curve, whether the phase should end before its last step."""
        return False

    def scalars_of(self, scores: Figures) -> Figures:
        """Returns a row of the curve under the names that trackers show."""
        return scores

    def flops(self, lengths: np.ndarray, phase: int) -> float:
        """Returns the operations that training on sequences of these lengths takes, or 0 if that is not known."""
        return 0

    def data_identity(self) -> dict[str, str]:
        """Returns fingerprints of the data, by which the checkpoint of another run is recognised and refused."""
        return {}

    def reason_to_restart(self, state: TrainingState) -> str | None:
        """Returns a sentence for the user if training must start again, and not resume from this state."""
        return None

    def common_metrics(self, state: TrainingState) -> dict[str, Any]:
        """Returns the arguments of `TrainingMetrics` that are the same for every objective."""
        return {
            "steps": state.step,
            "resumed_from_step": state.resumed_from_step,
            "tokens": state.tokens,
            "workers": self.runner.ranks.size,
            "device": self.runner.ranks.device.type,
            **self.path.counters(),
        }
