"""The one training loop, for pre-training and fine-tuning. Nothing in a step waits for the device."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bert_core.files import json_digest
from bert_core.hardware.devices import ACCELERATORS
from bert_core.settings import OptimizerSettings, Precision
from training.data.batch import Batch, Step
from training.devices.precision import autocast
from training.engine.loss_scale import LossScaler
from training.engine.ranks import Ranks
from training.engine.replicas import micro_batch_of, replicate
from training.engine.tensors import whole
from training.optim.optimizer import learning_rate_at, make_optimizer

STEPS_AHEAD = 4
"""Enough to hide the reading of a new window of rows."""


class StepResult(NamedTuple):
    step: int
    """How many steps are done, those of earlier phases included."""
    losses: Tensor
    """This rank's share of the masked-LM and the sequence loss. It stays on the device until someone reads it."""
    gradient_norm: Tensor
    learning_rate: float
    lengths: np.ndarray
    seconds_waited: float
    """For the loader."""


class Trainer:
    """A model on its device, with all that updates it. `model` maps a batch to its two summed losses."""

    def __init__(
        self, model: nn.Module, settings: OptimizerSettings, ranks: Ranks, precision: Precision, zero_stage: int = 0
    ) -> None:
        self.model = model
        self.ranks = ranks
        self.precision: Precision = precision
        self.zero_stage = zero_stage
        self._replica = replicate(model, ranks, zero_stage)
        self._parameters = list(model.parameters())
        self.optimizer = make_optimizer(model, settings)
        self.scaler = LossScaler(ranks.device.type, enabled=precision == "fp16")

    def steps(
        self, load_step: Callable[[int], Step], settings: OptimizerSettings, done: int = 0, earlier: int = 0
    ) -> Iterator[StepResult]:
        """Yields after each update of one schedule, `done` steps into it. Other phases took `earlier` steps."""
        numbers = range(done, settings.steps)
        for number, (step, waited) in zip(numbers, _prefetched(load_step, numbers, self.ranks.device), strict=True):
            # Seeding each step makes dropout resume exactly, with no random state to store.
            torch.manual_seed(int(json_digest([settings.seed, earlier + number, self.ranks.rank])[:15], 16))
            losses = self.accumulate(step)
            learning_rate = learning_rate_at(number, settings)
            gradient_norm = self._update(learning_rate, settings.clip_norm)
            yield StepResult(earlier + number + 1, losses, gradient_norm, learning_rate, step.lengths, waited)

    @torch.no_grad()
    def measure(self, batch: Batch, **options: bool) -> Tensor:
        """The model's output with no dropout, and no learning."""
        with autocast(self.precision, self.ranks.device):
            figures: Tensor = self.model.eval()(batch.to(self.ranks.device), **options)
        return figures

    def accumulate(self, step: Step) -> Tensor:
        """Leaves the gradient of the global batch's mean loss, and returns this rank's share of the losses."""
        ranks = self.ranks
        if not self.model.training:
            self.model.train()
        targets = ranks.sum(step.targets.to(ranks.device, non_blocking=True, copy=True)).clamp(min=1)
        self.scaler.start_from(targets, ranks.size)
        losses = torch.zeros(2, device=ranks.device)
        for number, batch in enumerate(step.micro_batches, 1):
            with micro_batch_of(self._replica, self.zero_stage, is_last=number == len(step.micro_batches)):
                with autocast(self.precision, ranks.device):
                    shares = self._replica(batch.to(ranks.device)) / targets
                # The ranks' gradients are averaged, and we want their sum.
                self.scaler.scale(shares.sum() * ranks.size).backward()
            losses += shares.detach()
        return losses

    def _update(self, learning_rate: float, clip_norm: float | None) -> Tensor:
        self.scaler.unscale_(self.optimizer)
        gradient_norm = whole(nn.utils.clip_grad_norm_(self._parameters, clip_norm or torch.inf))
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return gradient_norm


def _prefetched(load_step: Callable[[int], Step], numbers: range, device: torch.device) -> Iterator[tuple[Step, float]]:
    """Each step and the seconds spent waiting for it. The next ones are loaded while it runs."""

    def load(number: int) -> Step:
        if device.type not in ACCELERATORS:
            return load_step(number)
        with torch.accelerator.device_index(device.index):  # or each rank's thread would open the first device
            return load_step(number).pinned()

    with ThreadPoolExecutor(1, "loader") as loader:
        coming = deque(loader.submit(load, number) for number in numbers[:STEPS_AHEAD])
        for number in numbers:
            started = time.perf_counter()
            step = coming.popleft().result()
            waited = time.perf_counter() - started
            if number + STEPS_AHEAD in numbers:
                coming.append(loader.submit(load, number + STEPS_AHEAD))
            yield step, waited
