"""The interface of a tracker, which records losses and scores while a model trains."""

from collections.abc import Mapping
from typing import NamedTuple

from bert_core.events import Scalars, emit
from training.engine.checkpoints import TrainingState
from training.engine.step_runner import StepResult


class LogInterval(NamedTuple):
    """Several steps that are timed and logged together, because the host waits for the device only after the last."""

    steps: list[StepResult]
    losses: list[list[float]]
    """Each step has a list here, with the objective's losses in their order."""
    seconds: float
    loss_scale: float | None
    ends_training: bool

    @property
    def sequences(self) -> int:
        return sum(len(step.lengths) for step in self.steps)


class Tracker:
    """A subclass overrides the methods that it needs. Only the first rank has trackers."""

    def add_interval(self, interval: LogInterval, state: TrainingState) -> None:
        """Records the steps that have just been taken."""

    def add_scalars(self, step: int, values: Mapping[str, float | None], *, flush: bool = False) -> None:
        """Records one point of each named curve."""

    def close(self) -> None:
        """Writes out whatever is still buffered."""


class ScalarEvents(Tracker):
    """Passes the curves on to the flow. It talks to MLflow and W&B, so that workers need no access to them."""

    def add_scalars(self, step: int, values: Mapping[str, float | None], *, flush: bool = False) -> None:
        emit(Scalars(step=step, values={name: value for name, value in values.items() if value is not None}))
