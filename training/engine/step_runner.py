"""Takes optimiser steps: the forward and backward passes, and the update. Nothing here waits for the device."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bert_core.files import json_digest
from bert_core.hardware.devices import ACCELERATORS
from bert_core.processes.threads import ThreadPool
from bert_core.settings import OptimizerSettings, Precision
from training.data.batch import Batch, Step
from training.devices.cuda_graphs import Graphed
from training.devices.precision import autocast
from training.engine.phase import Phase
from training.engine.ranks import Ranks
from training.engine.replicas import gradient_sync, replicate
from training.engine.sharded_tensors import whole
from training.optim.loss_scale import LossScaler
from training.optim.optimizer import RATE_FACTOR, make_optimizer

STEPS_AHEAD = 4
"""The loader prepares this many steps in advance, which hides the reading of a new window of rows."""


class StepResult(NamedTuple):
    step: int
    """This counts the finished steps, those of earlier phases included."""
    losses: Tensor
    """This is the rank's share of each mean loss. It stays on the device until someone reads it."""
    gradient_norm: Tensor
    learning_rate: float
    lengths: np.ndarray
    seconds_waited: float
    """The step had to wait this long for its batches."""


class StepRunner:
    """Holds a model on its device, with its optimiser and its loss scaler."""

    def __init__(
        self,
        model: nn.Module,
        settings: OptimizerSettings,
        ranks: Ranks,
        precision: Precision,
        zero_stage: int = 0,
        *,
        replays_graphs: bool = False,
    ) -> None:
        self.model = model
        self.ranks = ranks
        self.precision: Precision = precision
        self.zero_stage = zero_stage
        self.graphed = Graphed(model, precision) if replays_graphs else None
        self.replica = replicate(self.graphed or model, ranks, zero_stage)
        self.optimizer = make_optimizer(model, settings)
        self.scaler = LossScaler(ranks.device.type, enabled=precision == "fp16")
        self._parameters = list(model.parameters())

    def steps(self, phase: Phase, after_step: int = 0) -> Iterator[StepResult]:
        """Takes the phase's steps that follow `after_step`, and yields after each update."""
        settings = phase.settings
        numbers = range(max(0, after_step - phase.earlier_steps), settings.steps)
        if self.graphed and numbers:  # The loader's thread uses the device, so it may start only afterwards.
            self.graphed.capture([phase.load_step(each).micro_batches[0].to(self.ranks.device) for each in numbers[:2]])
        loaded = _prefetched(phase.load_step, numbers, self.ranks.device)
        for done, (step, waited) in enumerate(loaded, phase.earlier_steps + numbers.start):
            # Seeding each step makes dropout resume exactly, with no random state to store.
            torch.manual_seed(int(json_digest([settings.seed, done, self.ranks.rank])[:15], 16))
            if not self.model.training:
                self.model.train()
            losses = self.accumulate(step)
            learning_rate = phase.learning_rate_after(done)
            gradient_norm = self._update(learning_rate, settings.clip_norm)
            yield StepResult(done + 1, losses, gradient_norm, learning_rate, step.lengths, waited)

    def accumulate(self, step: Step) -> Tensor:
        """Computes the gradient of the global batch's mean losses, and returns this rank's share of those losses.

        The model must map a micro-batch to its summed losses, one for each count in `step.targets`.
        """
        ranks = self.ranks
        targets = ranks.sum(step.targets.to(ranks.device, non_blocking=True, copy=True)).clamp(min=1)
        self.scaler.start_from(targets, ranks.size)
        losses = torch.zeros(len(targets), device=ranks.device)
        for number, batch in enumerate(step.micro_batches, 1):
            with gradient_sync(self.replica, self.zero_stage, is_last=number == len(step.micro_batches)):
                with autocast(self.precision, ranks.device):
                    shares = self.replica(batch.to(ranks.device)) / targets
                # The ranks' gradients are averaged, and we want their sum.
                self.scaler.scale(shares.sum() * ranks.size).backward()
            losses += shares.detach()
        return losses

    @torch.no_grad()
    def measure(self, batch: Batch, *, counts_hits: bool = False) -> Tensor:
        """Returns the output of a `Pretrainer`, without dropout and without gradients."""
        with autocast(self.precision, self.ranks.device):
            figures: Tensor = self.model.eval()(batch.to(self.ranks.device), counts_hits=counts_hits)
        return figures

    def _update(self, learning_rate: float, clip_norm: float | None) -> Tensor:
        self.scaler.unscale_(self.optimizer)
        gradient_norm = self._clip(clip_norm or torch.inf)
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get(RATE_FACTOR, 1)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return gradient_norm

    def _clip(self, clip_norm: float) -> Tensor:
        """Returns the gradients' norm. On a CPU, AdamW scales them as it reads them, which saves a pass over all."""
        is_plain_adamw = type(self.optimizer) is torch.optim.AdamW and not (self.scaler.is_enabled() or self.zero_stage)
        if not (is_plain_adamw and self.ranks.device.type == "cpu"):
            return whole(nn.utils.clip_grad_norm_(self._parameters, clip_norm))
        norm = nn.utils.get_total_norm([weight.grad for weight in self._parameters if weight.grad is not None])
        self.optimizer.grad_scale = ((norm + 1e-6) / clip_norm).clamp(min=1)  # type: ignore[attr-defined]
        return norm


def _prefetched(load_step: Callable[[int], Step], numbers: range, device: torch.device) -> Iterator[tuple[Step, float]]:
    """Yields each step with the seconds spent waiting for it. A thread loads the next ones meanwhile."""

    def load(number: int) -> Step:
        if device.type not in ACCELERATORS:
            return load_step(number)
        with torch.accelerator.device_index(device.index):  # Otherwise every rank's thread would open device 0.
            return load_step(number).pinned()

    with ThreadPool(1, "loader") as loader:
        coming = deque(loader.submit(load, number) for number in numbers[:STEPS_AHEAD])
        for number in numbers:
            started = time.perf_counter()
            step = coming.popleft().result()
            waited = time.perf_counter() - started
            if number + STEPS_AHEAD in numbers:
                coming.append(loader.submit(load, number + STEPS_AHEAD))
            yield step, waited
