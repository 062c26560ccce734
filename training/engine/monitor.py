"""Follows a training: counts its steps, reads its losses, measures its speed, and passes these to the trackers."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bert_core.errors import Diverged
from bert_core.events import Curve, Progress, emit
from training.devices.capabilities import peak_flops, peak_memory
from training.devices.precision import SHORT_TYPES
from training.engine.checkpoints import TrainingState
from training.engine.objective import Objective
from training.engine.step_runner import StepResult, StepRunner
from training.trackers.tracker import LogInterval, Tracker

LOG_EVERY = 10
SIGN_OF_LIFE_SECONDS = 10
"""Steps that take longer are reported one by one, so that they are not taken for a stall."""


class Speed(NamedTuple):
    tokens_per_second: float
    sequences_per_second: float
    data_wait_share: float
    peak_memory_bytes: int
    flops_utilisation: float | None

    def __str__(self) -> str:
        utilisation = f", {self.flops_utilisation:.0%} of the peak" if self.flops_utilisation else ""
        return f"{self.tokens_per_second:,.0f} tokens/s{utilisation}"


def speed_of(runner: StepRunner, tokens: int, sequences: int, flops: float, waited: float, seconds: float) -> Speed:
    ranks = runner.ranks
    peak = peak_flops(ranks.device) if flops and runner.precision in SHORT_TYPES else None
    utilisation = flops / seconds / (peak * ranks.size) if peak else None
    return Speed(tokens / seconds, sequences / seconds, waited / seconds, peak_memory(ranks.device), utilisation)


class Monitor:
    """Updates `state` as training goes on. Every rank makes the same calls, and only the first one emits events."""

    def __init__(self, objective: Objective, state: TrainingState, trackers: Sequence[Tracker]) -> None:
        self.objective = objective
        self.state = state
        self.trackers = trackers
        self.runner, self.ranks = objective.runner, objective.runner.ranks
        self._last_step = objective.phases[-1].last_step
        self._unlogged: list[StepResult] = []
        self._unsummed_losses: list[Tensor] = []
        self._detail, self._shown_at = "", time.monotonic()
        self._clock = time.perf_counter()

    def add(self, result: StepResult) -> None:
        self.state.step = result.step
        self.state.samples += len(result.lengths)
        self.state.tokens += int(result.lengths.sum())
        self._unlogged.append(result)
        self._unsummed_losses.append(result.losses[0])
        if result.step % LOG_EVERY == 0:
            self._log_interval()
        elif time.monotonic() - self._shown_at > SIGN_OF_LIFE_SECONDS:
            self._show_progress()

    def catch_up(self) -> None:
        """Brings the state up to date. It raises if training has diverged, so call it before anything is saved."""
        if self._unlogged:
            self._log_interval()
        if self._unsummed_losses:
            self.state.loss_sum += self.ranks.sum(torch.stack(self._unsummed_losses).sum()).item()
            self._unsummed_losses.clear()

    def score(self) -> None:
        """Has the objective score the model, and adds the result to the curve."""
        self.catch_up()
        scores = self.objective.score(self.state)
        self.state.curve.append({"step": self.state.step, **scores})
        self.state.loss_sum = 0
        for tracker in self.trackers:
            tracker.add_scalars(self.state.step, self.objective.scalars_of(scores), flush=True)
        if self.ranks.is_first:
            emit(Curve(rows=self.state.curve))
        self.restart_clock()

    def restart_clock(self) -> None:
        """Starts a new timing interval, so that the time spent on scoring or saving does not count in the speed."""
        self._clock = time.perf_counter()

    def _log_interval(self) -> None:
        """Logs several steps at once, because reading their losses makes the host wait for the device."""
        state, scaler, results, self._unlogged = self.state, self.runner.scaler, self._unlogged, []
        step_losses = self.ranks.sum(torch.stack([result.losses for result in results])).tolist()
        losses = np.mean(step_losses, axis=0).tolist()
        gradient_norms = torch.stack([result.gradient_norm for result in results])
        if scaler.is_enabled():  # An overflow is no divergence: the scaler skips that step and lowers its scale.
            gradient_norms = gradient_norms.nan_to_num(0, 0)
        gradient_norm = gradient_norms.mean().item()
        if not math.isfinite(sum(losses) + gradient_norm):
            sign = "the loss is no longer a number"
            raise Diverged(self.objective.divergence_message.format(step=state.step, sign=sign))

        seconds, lengths = time.perf_counter() - self._clock, np.concatenate([result.lengths for result in results])
        waited, flops = sum(result.seconds_waited for result in results), self.objective.flops(lengths, state.phase)
        state.seconds += seconds
        state.seconds_waited += waited
        state.flops += flops
        state.recent_loss = losses[0]

        speed = speed_of(self.runner, int(lengths.sum()), len(lengths), flops, waited, seconds)
        self._detail = f"loss {losses[0]:.2f}, {speed}"
        self._show_progress()
        # A loss that has no targets in this run is always zero, and gets no curve.
        figures = {name: loss or None for name, loss in zip(self.objective.loss_names, losses, strict=True)}
        figures |= {"learning_rate": results[-1].learning_rate, "gradient_norm": gradient_norm, **speed._asdict()}
        scale = scaler.get_scale() if scaler.is_enabled() else None
        interval = LogInterval(results, step_losses, seconds, scale, ends_training=state.step == self._last_step)
        for tracker in self.trackers:
            tracker.add_scalars(state.step, {f"train/{name}": value for name, value in figures.items()})
            tracker.add_interval(interval, state)
        self.restart_clock()

    def _show_progress(self) -> None:
        self._shown_at, label = time.monotonic(), self.objective.label
        if self.ranks.is_first:
            emit(Progress(label=label, done=self.state.step, total=self._last_step, unit="steps", detail=self._detail))
