"""Tells all ranks, after the same step, that a pause was requested or that a checkpoint is overdue."""

from time import monotonic
from typing import Literal

import torch

from bert_core import pause
from training.engine.ranks import Ranks

POLL_SECONDS = 1.0
CHECKPOINT_SECONDS = 15 * 60
"""A crash costs at most this much training time, however slow the steps are."""


class InterruptionPoller:
    """Polls about once a second. Each phase needs its own, since the steps must take about equally long.

    Several ranks can agree only through a reduction, which makes the host wait for the device. So at each poll they
    also agree on how many steps to take until the next one, from the first rank's clock.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._steps_between_polls = self._steps_left = 1
        self._polled_at = self._saved_at = monotonic()

    def after_step(self) -> Literal["pause", "checkpoint"] | None:
        """Every rank must call this after every step."""
        self._steps_left -= 1
        if self._steps_left:
            return None
        is_paused, is_overdue, self._steps_between_polls = self._poll()
        self._steps_left = self._steps_between_polls
        if is_paused:
            return "pause"
        return "checkpoint" if is_overdue else None

    def note_checkpoint(self) -> None:
        self._saved_at = monotonic()

    def _poll(self) -> tuple[bool, bool, int]:
        now, steps = monotonic(), self._steps_between_polls
        is_paused, is_overdue = pause.is_requested(), now - self._saved_at >= CHECKPOINT_SECONDS
        if self.ranks.size == 1:
            return is_paused, is_overdue, 1
        # The host runs ahead of the device, so a few steps can seem faster than they are. The interval at most doubles.
        fitting = POLL_SECONDS * steps / max(now - self._polled_at, 1e-9)
        next_steps = max(1, min(int(fitting), 2 * steps)) if self.ranks.is_first else 0
        votes = torch.tensor([is_paused, is_overdue, next_steps], device=self.ranks.device)
        paused, overdue, next_steps = self.ranks.sum(votes).tolist()
        self._polled_at = monotonic()
        return paused > 0, overdue > 0, next_steps
