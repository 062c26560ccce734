"""What a tracker is told while a model trains."""

from collections.abc import Mapping
from typing import NamedTuple

from training.engine.checkpoints import TrainingState
from training.engine.step_runner import StepResult


class LogInterval(NamedTuple):
    """The steps between two waits for the device, which can only be timed together."""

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
    """A tracker overrides the methods whose news it records. Only the first rank has trackers."""

    def add_interval(self, interval: LogInterval, state: TrainingState) -> None:
        """Records the steps that have just been taken."""

    def add_scalars(self, step: int, values: Mapping[str, float | None], *, flush: bool = False) -> None:
        """Records one point of each named curve."""

    def close(self) -> None:
        """Writes out whatever is still buffered."""
