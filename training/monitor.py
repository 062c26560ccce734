"""Keeps the books of pre-training: the loss, the speed, TensorBoard, and progress for whoever listens."""

import math
import time
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter

from bert_core.errors import UserError
from bert_core.events import Curve, Progress, emit
from bert_core.settings import TrainSettings
from training.checkpoints import TrainingState
from training.loop import StepResult
from training.ranks import Ranks

LOG_EVERY = 10


class Monitor:
    """Every rank makes the same calls; only the first one writes."""

    def __init__(self, state: TrainingState, settings: TrainSettings, ranks: Ranks, tensorboard: Path) -> None:
        self.state = state
        self.settings = settings
        self.ranks = ranks
        # Points past the resumed step come from an attempt that was lost.
        purge_step = state.step + 1 if state.step else 0
        self._writer = SummaryWriter(str(tensorboard), purge_step=purge_step) if ranks.is_first else None
        self._unread: list[StepResult] = []
        self._latest: dict[str, float] = {}
        self._clock = time.perf_counter()

    def add(self, result: StepResult) -> None:
        self.state.step = result.step
        self.state.samples += self.settings.batch_size
        self.state.tokens += result.tokens
        self._unread.append(result)
        if result.step % LOG_EVERY == 0:
            self.read_losses()

    def read_losses(self) -> None:
        """Waits for the device, and stops a run that has diverged. Called before anything is saved."""
        if not self._unread:
            return
        results, self._unread = self._unread, []
        word_loss, pair_loss = self.ranks.sum(torch.stack([result.losses for result in results]).mean(0)).tolist()
        gradient_norm = torch.stack([result.gradient_norm for result in results]).mean().item()
        self._require_finite(word_loss + pair_loss + gradient_norm)
        seconds = time.perf_counter() - self._clock
        self.state.seconds += seconds
        self._latest = {
            "loss": word_loss,
            **({"next_sentence_loss": pair_loss} if pair_loss else {}),
            "learning_rate": results[-1].learning_rate,
            "gradient_norm": gradient_norm,
            "tokens_per_second": sum(result.tokens for result in results) / seconds,
        }
        if self._writer:
            for name, value in self._latest.items():
                self._writer.add_scalar(f"train/{name}", value, self.state.step)
            detail = f"loss {word_loss:.2f}, {self._latest['tokens_per_second']:,.0f} tokens/s"
            emit(
                Progress(label="Training", done=self.state.step, total=self.settings.steps, unit="steps", detail=detail)
            )
        self.restart_clock()

    def add_heldout(self, loss: float) -> None:
        self._require_finite(loss)
        self.state.curve.append({"step": self.state.step, "train_loss": self._latest.get("loss"), "heldout_loss": loss})
        if self._writer:
            self._writer.add_scalar("heldout/loss", loss, self.state.step)
            self._writer.flush()
            emit(Curve(rows=self.state.curve))
        self.restart_clock()

    def restart_clock(self) -> None:
        """Time spent on the held-out set and on checkpoints is left out of the speed."""
        self._clock = time.perf_counter()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise UserError(
                f"Training diverged by step {self.state.step}: the loss is no longer a number. "
                "Lower train.learning_rate. Earlier checkpoints are kept."
            )
