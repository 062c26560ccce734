"""Tells all ranks, after the same step, that a pause was requested or that a checkpoint is overdue."""

from time import monotonic
from typing import Literal

import torch

from bert_core import pause
from training.engine.ranks import Ranks

LOOK_SECONDS = 1.0
CHECKPOINT_SECONDS = 15 * 60
"""The most training time that a crash can cost, however slow the steps are."""


class Lookout:
    """Make one for each stretch of steps that take about equally long.

    Several ranks can agree only through a reduction, which makes the host wait for the device. So at each look they
    also agree on how many steps to take until the next one, from the first rank's clock.
    """

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._steps_between_looks = self._steps_left = 1
        self._looked_at = self._saved_at = monotonic()

    def after_step(self) -> Literal["pause", "checkpoint"] | None:
        """Every rank must call this after every step."""
        self._steps_left -= 1
        if self._steps_left:
            return None
        is_asked, is_overdue, self._steps_between_looks = self._look()
        self._steps_left = self._steps_between_looks
        return "pause" if is_asked else "checkpoint" if is_overdue else None

    def note_checkpoint(self) -> None:
        self._saved_at = monotonic()

    def _look(self) -> tuple[bool, bool, int]:
        now, steps = monotonic(), self._steps_between_looks
        is_asked, is_overdue = pause.requested.is_set(), now - self._saved_at >= CHECKPOINT_SECONDS
        if self.ranks.size == 1:
            return is_asked, is_overdue, 1
        # The host runs ahead of the device, so a few steps can seem faster than they are. Hence at most twice as many.
        fitting = LOOK_SECONDS * steps / max(now - self._looked_at, 1e-9)
        next_steps = max(1, min(int(fitting), 2 * steps)) if self.ranks.is_first else 0
        votes = torch.tensor([is_asked, is_overdue, next_steps], device=self.ranks.device)
        requests, overdue, next_steps = self.ranks.sum(votes).tolist()
        self._looked_at = monotonic()
        return requests > 0, overdue > 0, next_steps
