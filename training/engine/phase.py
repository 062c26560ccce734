"""A phase of training: a run of steps with its own batches and its own learning-rate schedule."""

from collections.abc import Callable
from dataclasses import dataclass

from bert_core.settings import OptimizerSettings
from training.data.batch import Step
from training.engine.extension import Extension
from training.optim.optimizer import learning_rate_at


@dataclass(frozen=True)
class Phase:
    settings: OptimizerSettings
    load_step: Callable[[int], Step]
    """This function returns the rank's batches for a step of the phase, counted from 0."""
    earlier_steps: int = 0
    """The phases before this one have this many steps."""
    save_every: int | None = None
    """If this is None, a checkpoint is saved only on a pause or when one is overdue."""
    score_every: int | None = None
    extension: Extension | None = None

    @property
    def last_step(self) -> int:
        return self.earlier_steps + self.settings.steps

    def saves_after(self, step: int) -> bool:
        return self._is_due(step, self.save_every)

    def scores_after(self, step: int) -> bool:
        """Every scheduled checkpoint is scored, which tells whether it is sound and which one is the best."""
        return self.saves_after(step) or self._is_due(step, self.score_every)

    def learning_rate_after(self, step: int) -> float:
        """Returns the rate of the update that follows `step` finished ones, those of earlier phases included."""
        settings = self.settings
        if not self.extension:
            return learning_rate_at(step - self.earlier_steps, settings)
        # A trained model needs no first warm-up, so the rate is at its peak until the longer schedule decays.
        warm = settings.model_copy(update={"warmup": 0, "constant": settings.warmup + settings.constant})
        rewarmed = min(1, (step + 1 - self.extension.step) / max(1, self.extension.rewarmup_steps))
        return rewarmed * learning_rate_at(step - self.earlier_steps, warm)

    def _is_due(self, step: int, every: int | None) -> bool:
        if not every or step <= self.earlier_steps:
            return False
        return step == self.last_step or (step - self.earlier_steps) % every == 0
