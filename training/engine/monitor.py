"""Keeps the books of pre-training: the loss, the speed, TensorBoard, and progress for whoever listens."""

import math
import time
from typing import Any

import numpy as np
import torch

from bert_core.errors import Diverged
from bert_core.events import Curve, Progress, emit, warn
from training.devices.capabilities import peak_flops, peak_memory
from training.devices.precision import SHORT_TYPES
from training.engine.best_model import RISE
from training.engine.checkpoints import TrainingState
from training.engine.trainer import StepResult, Trainer
from training.jobs import WorkerJob
from training.model.costs import training_flops
from training.objectives.phase import Phase
from training.trackers.logs import Curves, LogInterval, open_logs

LOG_EVERY = 10
SIGN_OF_LIFE_SECONDS = 10
"""Slow steps are told one by one, so that they are not taken for a stall."""
BLOW_UP = 1.5
"""A held-out loss this many times that of blind guessing has diverged, though it is still a number."""


class Monitor:
    """Every rank makes the same calls; only the first one writes."""

    def __init__(
        self, state: TrainingState, trainer: Trainer, config: Any, phases: list[Phase], job: WorkerJob
    ) -> None:
        self.state = state
        self.trainer = trainer
        self.config = config
        self.phases = phases
        self._curves = Curves(job.curve_folders, state.step) if trainer.ranks.is_first else None
        self._logs = open_logs(job, state.step, trainer.ranks.size) if trainer.ranks.is_first else []
        self._unread: list[StepResult] = []
        self._latest_loss: float | None = None
        self._has_warned = False
        self._detail, self._shown_at = "", time.monotonic()
        self._clock = time.perf_counter()

    def add(self, result: StepResult) -> None:
        self.state.step = result.step
        self.state.samples += len(result.lengths)
        self.state.tokens += int(result.lengths.sum())
        self._unread.append(result)
        if result.step % LOG_EVERY == 0:
            self.read_losses()
        elif self._curves and time.monotonic() - self._shown_at > SIGN_OF_LIFE_SECONDS:
            self._show_progress()

    def read_losses(self) -> None:
        """Waits for the device, and stops a run that has diverged. Called before anything is saved."""
        if not self._unread:
            return
        results, self._unread = self._unread, []
        step_losses = self.trainer.ranks.sum(torch.stack([result.losses for result in results])).tolist()
        word_loss, pair_loss = np.mean(step_losses, axis=0).tolist()
        gradient_norms = torch.stack([result.gradient_norm for result in results])
        if self.trainer.scaler.is_enabled():  # it skips a step that overflows, and lowers its scale
            gradient_norms = gradient_norms.nan_to_num(0, 0)
        gradient_norm = gradient_norms.mean().item()
        if not math.isfinite(word_loss + pair_loss + gradient_norm):
            raise self._diverged("the loss is no longer a number")

        seconds, lengths = time.perf_counter() - self._clock, np.concatenate([result.lengths for result in results])
        self.state.seconds += seconds
        self.state.seconds_waited += (waited := sum(result.seconds_waited for result in results))
        self.state.flops += (flops := training_flops(self.config, lengths, self._phase.train.mask_rate))
        self._latest_loss = word_loss
        if self._curves:
            speed = self.speed(int(lengths.sum()), len(lengths), flops, waited, seconds)
            figures = {"loss": word_loss, "learning_rate": results[-1].learning_rate, "gradient_norm": gradient_norm}
            figures |= speed | {"next_sentence_loss": pair_loss or None}
            self._curves.add(self.state.step, {f"train/{name}": value for name, value in figures.items()})
            self._detail = _detail(word_loss, speed)
            self._show_progress()
        for log in self._logs:
            scale = self.trainer.scaler.get_scale() if self.trainer.scaler.is_enabled() else None
            log.add(
                LogInterval(results, step_losses, seconds, scale),
                self.state,
                is_last=self.state.step == self.phases[-1].last_step,
            )
        self.restart_clock()

    def speed(self, tokens: int, sequences: int, flops: float, waited: float, seconds: float) -> dict[str, Any]:
        ranks = self.trainer.ranks
        peak = peak_flops(ranks.device) if self.trainer.precision in SHORT_TYPES else None
        return {
            "tokens_per_second": tokens / seconds,
            "sequences_per_second": sequences / seconds,
            "data_wait_share": waited / seconds,
            "peak_memory_bytes": peak_memory(ranks.device),
            "flops_utilisation": peak and flops / seconds / (peak * ranks.size),
        }

    def add_heldout(self, scores: dict[str, float]) -> None:
        loss = scores["heldout_loss"]
        # A model that came from elsewhere may start out worse than blind guessing.
        start = self.state.curve[0]["heldout_loss"] if self.state.curve else loss
        if not math.isfinite(loss) or loss > BLOW_UP * max(start or 0, math.log(self.config.vocab_size)):
            raise self._diverged(f"the held-out loss is {loss:.3g}")
        self.state.curve.append({"step": self.state.step, "train_loss": self._latest_loss, **scores})
        if self._curves:
            figures = {f"heldout/{name.removeprefix('heldout_')}": value for name, value in scores.items()}
            self._curves.add(self.state.step, figures, flush=True)
            emit(Curve(rows=self.state.curve))
            self._warn_if_rising(loss)
        self.restart_clock()

    def restart_clock(self) -> None:
        """Time spent on the held-out set and on checkpoints is left out of the speed."""
        self._clock = time.perf_counter()

    def close(self) -> None:
        if self._curves:
            self._curves.close()

    @property
    def _phase(self) -> Phase:
        return self.phases[self.state.phase]

    def _show_progress(self) -> None:
        self._shown_at, total = time.monotonic(), self.phases[-1].last_step
        emit(Progress(label="Training", done=self.state.step, total=total, unit="steps", detail=self._detail))

    def _warn_if_rising(self, loss: float) -> None:
        """Once for each rise."""
        best = self.state.best_loss
        is_risen = best is not None and loss > RISE * best
        if is_risen and not self._has_warned:
            warn(
                f"The held-out loss has risen from {best:.3f} at step {self.state.best_step:,} to {loss:.3f}. "
                "The model may be learning its text by heart, or the rate is too high. The best checkpoint is kept."
            )
        self._has_warned = is_risen

    def _diverged(self, sign: str) -> Diverged:
        return Diverged(
            f"Training diverged by step {self.state.step}: {sign}. "
            "Lower train.learning_rate. Earlier checkpoints are kept."
        )


def _detail(loss: float, speed: dict[str, Any]) -> str:
    utilisation = f", {speed['flops_utilisation']:.0%} of the peak" if speed["flops_utilisation"] else ""
    return f"loss {loss:.2f}, {speed['tokens_per_second']:,.0f} tokens/s{utilisation}"
